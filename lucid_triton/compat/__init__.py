"""Every private name of torch and Triton that the library uses. Each module says which versions it was checked on."""
