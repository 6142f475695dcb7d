"""Has einops parse a pattern. Checked on einops 0.8.0 and 0.8.2, and on torch 2.11 and 2.14."""

from .dynamo import runs_while_compiling

Groups = tuple[tuple[int, ...], ...]
Parsed = tuple[Groups, Groups, tuple[tuple[int, int], ...], tuple[int, ...]]


@runs_while_compiling
def parse(pattern: str, names: tuple[str, ...], rank: int) -> Parsed | str:
    """A pattern of `rearrange` or `repeat`, with its elementary axes numbered, or what is wrong with it.

    It gives the axes within each axis of the input, and of the result; the axes that are written as a number, each
    with that number; and the axis that each of `names` stands for.
    """
    from einops import EinopsError
    from einops.einops import _prepare_transformation_recipe

    if pattern.count("->") != 1:
        return "it must have one '->', between the input's axes and the result's"
    try:
        recipe = _prepare_transformation_recipe(pattern, "repeat", names, rank)
    except EinopsError as error:
        return " ".join(map(str, error.args))
    return (
        tuple(tuple(sorted(known + unknown)) for known, unknown in recipe.input_composition_known_unknown),
        tuple(map(tuple, recipe.output_composite_axes)),
        tuple((axis, size) for axis, size in enumerate(recipe.elementary_axes_lengths) if size > 0),
        tuple(recipe.axis_name2elementary_axis[name] for name in names),
    )
