/* Just enough of the CUDA driver API for Triton's own C modules. This text is put in front of their source,
 * with hidden visibility, so they neither need libcuda.so.1 nor reach one that the process has loaded. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <dlfcn.h>

#pragma GCC visibility push(hidden)
#include "cuda.h"

/* The layout of `State` in driver.py. */
static struct emulator_state {
  PyObject *launch;
  int idle, capability;
  uint64_t handles;
} *emulator;

__attribute__((visibility("default"))) void emulator_attach(struct emulator_state *state) { emulator = state; }

/* An exception in the callback stays set on this thread, and Triton's launcher raises it. */
CUresult cuLaunchKernelEx(const CUlaunchConfig *c, CUfunction f, void **params, void **extra) {
  if (c->gridDimX > 0x7fffffffu || c->gridDimY > 65535 || c->gridDimZ > 65535 || c->blockDimX > 1024)
    return CUDA_ERROR_INVALID_VALUE;
  if (!emulator->idle) {
    PyGILState_STATE gil = PyGILState_Ensure();
    PyObject *result = PyObject_CallFunction(emulator->launch, "K(III)IIK", (unsigned long long)f, c->gridDimX,
                                             c->gridDimY, c->gridDimZ, c->blockDimX, c->sharedMemBytes,
                                             (unsigned long long)params);
    Py_XDECREF(result);
    PyGILState_Release(gil);
  }
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int *out, CUdevice_attribute a, CUdevice d) {
  switch (a) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *out = emulator->capability / 10; break;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *out = emulator->capability % 10; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *out = 232448; break;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: *out = 233472; break;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_BLOCK: *out = 65536; break;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *out = 132; break;
    case CU_DEVICE_ATTRIBUTE_WARP_SIZE: *out = 32; break;
    default: *out = 0;
  }
  return CUDA_SUCCESS;
}

#define SETS(name, params, statement) CUresult name params { statement; return CUDA_SUCCESS; }
SETS(cuInit, (unsigned flags), )
SETS(cuGetErrorString, (CUresult e, const char **s), *s = "invalid argument")
SETS(cuDriverGetVersion, (int *v), *v = 13000)
SETS(cuDeviceGetCount, (int *n), *n = 1)
SETS(cuDeviceGet, (CUdevice *d, int i), *d = i)
SETS(cuDevicePrimaryCtxRetain, (CUcontext *c, CUdevice d), *c = (CUcontext)1)
SETS(cuCtxGetCurrent, (CUcontext *c), *c = (CUcontext)1)
SETS(cuCtxSetCurrent, (CUcontext c), )
SETS(cuCtxGetDevice, (CUdevice *d), *d = 0)
SETS(cuCtxGetLimit, (size_t *v, CUlimit l), *v = 0)
SETS(cuCtxSetLimit, (CUlimit l, size_t v), )
SETS(cuModuleLoadData, (CUmodule *m, const void *image), *m = (CUmodule)__sync_add_and_fetch(&emulator->handles, 1))
SETS(cuModuleUnload, (CUmodule m), )
SETS(cuModuleGetFunction, (CUfunction *f, CUmodule m, const char *name), *f = (CUfunction)m)
SETS(cuFuncGetAttribute, (int *out, CUfunction_attribute a, CUfunction f),
     *out = a == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0)
SETS(cuFuncSetAttribute, (CUfunction f, CUfunction_attribute a, int v), )
SETS(cuFuncSetCacheConfig, (CUfunction f, CUfunc_cache c), )
SETS(cuStreamIsCapturing, (CUstream s, CUstreamCaptureStatus *status), *status = 0)
SETS(cuPointerGetAttribute, (void *out, CUpointer_attribute a, CUdeviceptr p), *(CUdeviceptr *)out = p)
#undef SETS
#pragma GCC visibility pop

/* Triton finds the launch function at run time. Its other look-ups (TMA, clusters) fail with its own message. */
static const char *emulator_missing;
static void *emulator_symbol(const char *name) {
  emulator_missing = strcmp(name, "cuLaunchKernelEx") ? name : NULL;
  return emulator_missing ? NULL : (void *)cuLaunchKernelEx;
}
static const char *emulator_error(void) { return emulator_missing; }
#define dlopen(name, flags) ((void *)emulator)
#define dlclose(handle) ((void)0)
#define dlsym(handle, name) emulator_symbol(name)
#define dlerror() emulator_error()
