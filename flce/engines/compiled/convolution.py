"""A convolution with its pooling and ReLU. Only the pixel that wins a pooling passes a gradient back."""

from flce.engines.compiled.adam import Step, descend_all
from flce.engines.compiled.jit import inlined, routine
from flce.engines.compiled.layers import KERNEL, Layer
from flce.engines.compiled.layout import clear
from flce.engines.compiled.vectors import STRIP, Address, fma, load_strip, store, strip_of, where_less


@inlined
def _pooled(pixels: int) -> int:
    return (pixels - KERNEL + 1) // 2


@routine
def convolve(layer: Layer, weights: Address, image: Address, values: Address, winners: Address) -> None:
    """Write one image's results, and for each the offset of the winning patch, or −1 if ReLU cut it off."""
    right, down, run = layer.channels, layer.side * layer.channels, KERNEL * layer.channels
    bias, place = load_strip(weights + layer.inputs * STRIP), 0
    for y in range(_pooled(layer.height)):
        for x in range(_pooled(layer.side)):
            corner = 2 * (y * down + x * right)
            a = b = c = d = bias
            for line in range(KERNEL):
                pixels, row = image + (corner + line * down), weights + line * run * STRIP
                for k in range(run):
                    weight = load_strip(row + k * STRIP)
                    a, b = fma(pixels[k], weight, a), fma(pixels[k + right], weight, b)
                    c, d = fma(pixels[k + down], weight, c), fma(pixels[k + down + right], weight, d)
            best, winner = where_less(0.0, a, a, 0.0), where_less(0.0, a, corner, -1.0)
            best, winner = where_less(best, b, b, best), where_less(best, b, corner + right, winner)
            best, winner = where_less(best, c, c, best), where_less(best, c, corner + down, winner)
            best, winner = where_less(best, d, d, best), where_less(best, d, corner + down + right, winner)
            store(values + place, best)  # The next pixel overwrites what this one writes beyond its channels.
            store(winners + place, winner)
            place += layer.outputs


@routine
def step_convolution(
    layer: Layer,
    weights: Address,
    images: Address,
    stride: int,
    n_rows: int,
    scratch: Address,
    passes_back: bool,
    step: Step,
) -> None:
    """Step the weights. If it `passes_back`, replace the images by the loss's gradients by them.

    A channel's kernel is turned into `KERNEL` padded lines, each of which meets a run of the image's floats.
    """
    run, down = KERNEL * layer.channels, layer.side * layer.channels
    line = -(-run // STRIP) * STRIP
    turned, sums = scratch + layer.turned, scratch + layer.spare
    gradient = sums + layer.outputs * KERNEL * line
    clear(sums, layer.outputs * KERNEL * line + (layer.inputs + 1) * STRIP)
    for o in range(layer.outputs):
        for k in range(layer.inputs):
            turned[(o * KERNEL + k // run) * line + k % run] = weights[k * STRIP + o]

    count = _pooled(layer.height) * _pooled(layer.side) * layer.outputs
    for i in range(n_rows):
        image = images + i * stride
        errors, winners = (
            scratch + (layer.values + i * layer.stride),
            scratch + (layer.slopes + i * layer.stride),
        )
        for o in range(layer.outputs):
            for j in range(0, line, STRIP):
                total = _weigh_patches(
                    image + j,
                    down,
                    errors + o,
                    winners + o,
                    count,
                    layer.outputs,
                    sums + (o * KERNEL * line + j),
                    line,
                )
            gradient[layer.inputs * STRIP + o] += total
        if passes_back:
            clear(image, stride)
            for o in range(layer.outputs):
                for place in range(o, count, layer.outputs):
                    if winners[place] >= 0:
                        _add_kernel(
                            image + int(winners[place]), down, errors[place], turned + o * KERNEL * line, line
                        )

    for o in range(layer.outputs):
        for k in range(layer.inputs):
            gradient[k * STRIP + o] = sums[(o * KERNEL + k // run) * line + k % run]
    descend_all(weights, gradient, (layer.inputs + 1) * STRIP, step)


@inlined
def _weigh_patches(
    image: Address,
    down: int,
    errors: Address,
    winners: Address,
    count: int,
    step: int,
    sums: Address,
    line: int,
) -> float:
    """Add a strip of each line of a channel's winning patches, times their errors. Return their sum."""
    a = b = c = d = e = strip_of(0.0)
    total = 0.0
    for place in range(0, count, step):
        # A patch that ReLU cut off is added with no weight: a branch here could not be predicted.
        error, patch = errors[place] * (winners[place] >= 0), image + max(0, int(winners[place]))
        a, b = fma(error, load_strip(patch), a), fma(error, load_strip(patch + down), b)
        c, d = fma(error, load_strip(patch + 2 * down), c), fma(error, load_strip(patch + 3 * down), d)
        e, total = fma(error, load_strip(patch + 4 * down), e), total + error
    for number, strip in enumerate((a, b, c, d, e)):
        store(sums + number * line, load_strip(sums + number * line) + strip)
    return total


@inlined
def _add_kernel(patch: Address, down: int, error: float, kernel: Address, line: int) -> None:
    for y in range(KERNEL):
        for j in range(0, line, STRIP):
            pixels = patch + (y * down + j)
            store(pixels, fma(error, load_strip(kernel + (y * line + j)), load_strip(pixels)))
