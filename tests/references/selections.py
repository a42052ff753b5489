"""WebAssembly builds and their native twin, as flags for `ortbuild build`."""

from pathlib import Path

EXAMPLE = Path(__file__).parents[2] / "examples/depthwise/recipe.toml"
_WASM = ("--platform", "wasm")
SELECTIONS = {
    "threads": ("--variant", "web"),
    "simd": ("--variant", "web-simd"),
    "scalar": ("--variant", "web-scalar"),
    "gpu": ("--variant", "web-gpu"),
    "example": ("--recipe", str(EXAMPLE), "--variant", "web", "--ep", "xnnpack"),
    "relaxed": (*_WASM, "--ep", "xnnpack", "--feature", "static,relaxed-simd,threads"),
    "native": (),
}
