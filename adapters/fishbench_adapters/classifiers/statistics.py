"""Where enhancement shows: in an image's colour ranges, local contrast and haze, not in what it depicts."""

import cv2
import numpy as np

COUNT = 230
_PERCENTILES = (0, 0.1, 1, 5, 25, 50, 75, 95, 99, 99.9, 100)
_PAIRS = ([0, 0, 1], [1, 2, 2])
_HAZE_WINDOW = np.ones((15, 15), np.uint8)


def image_statistics(pixels: np.ndarray) -> np.ndarray:
    """Of a square RGB image of bytes, 64 pixels a side or more."""
    image = pixels.astype(np.float32) / 255
    parts = (_ranges(image), _detail(image), _haze(image), _contrast(image))
    return np.concatenate([np.ravel(each) for part in parts for each in part]).astype(np.float32)


def _with_differences(image: np.ndarray) -> np.ndarray:
    red, green, blue = cv2.split(image)
    return np.stack([red, green, blue, red - green, green - blue, red - blue])


def _ranges(image: np.ndarray) -> list[np.ndarray]:
    planes = _with_differences(image).reshape(6, -1)
    colours = planes[:3]
    most, least = colours.max(0), colours.min(0)
    ordered = np.sort([*planes, most, least, (most - least) / (most + 0.02)])
    positions = (np.array(_PERCENTILES) / 100 * (ordered.shape[1] - 1)).astype(int)
    clipped = np.log(np.array([(colours < 0.01).mean(1), (colours > 0.99).mean(1)]) + 1e-4)
    return [ordered[:, positions], clipped, _correlations(colours)]


def _detail(image: np.ndarray) -> list[np.ndarray]:
    """Edge and checker energy at five scales."""
    planes, energies = _with_differences(image), []
    for _ in range(5):
        a, b, c, d = (planes[:, row::2, column::2] for row in (0, 1) for column in (0, 1))
        energies += [(abs(a - b) + abs(a - c)).mean((1, 2)), abs(a - b - c + d).mean((1, 2))]
        planes = (a + b + c + d) / 4
    return [np.log(np.array(energies) + 1e-4)]


def _haze(image: np.ndarray) -> list[np.ndarray]:
    """The dark-channel and red-channel priors that dehazers drive towards zero."""
    low, high = (extreme(image, _HAZE_WINDOW)[::4, ::4] for extreme in (cv2.erode, cv2.dilate))
    water, spread, dark = np.percentile(image[::2, ::2], 99.5, axis=(0, 1)) + 0.02, high - low, low[..., 1:].min(2)
    maps = [
        low.min(2),
        dark,
        (low / water)[..., 1:].min(2),
        np.minimum(1 - high[..., 0], dark),
        high[..., 0] - high[..., 1:].max(2),
        spread.mean(2),
        spread[..., 0] / (spread[..., 1] + 0.02),
    ]
    return [np.percentile(maps, [1, 10, 50, 90, 99], axis=(1, 2))]


def _contrast(image: np.ndarray) -> list[np.ndarray]:
    """Spread, skew and agreement of the colours' relative contrast, at three scales."""
    level, found = np.log(cv2.resize(image, (128, 128), interpolation=cv2.INTER_AREA) + 0.03), []
    for sigma in (1, 3, 9):
        blurred = cv2.GaussianBlur(level, (0, 0), sigma)
        band, level = np.ascontiguousarray((level - blurred).reshape(-1, 3).T), blurred
        spread = band.std(1) + 1e-4
        found += [np.log(spread), np.tanh((band * band * band).mean(1) / spread**3 / 2), _correlations(band)]
    return found


def _correlations(colours: np.ndarray) -> np.ndarray:
    covariance = np.cov(colours)
    spread = np.sqrt(covariance.diagonal()) + 1e-6
    return np.arctanh(0.999 * (covariance / np.outer(spread, spread))[_PAIRS])
