"""Label Studio's results and tasks, as its editor saves them."""

import itertools

_ids = itertools.count(1)


def result(kind, value, size=(64, 48), **changes):
    return {
        "id": f"r{next(_ids)}",
        "type": kind,
        "from_name": kind,
        "to_name": "image",
        "original_width": size[0],
        "original_height": size[1],
        "value": value,
    } | changes


def rectangle(label, box, size=(64, 48), rotation=0, **changes):
    """`box` is (xmin, ymin, xmax, ymax) in pixels, before the turn."""
    left, top, right, bottom = (100 * edge / size[n % 2] for n, edge in enumerate(box))
    value = {"x": left, "y": top, "width": right - left, "height": bottom - top}
    value |= {"rotation": rotation, "rectanglelabels": [label]}
    return result("rectanglelabels", value, size, **changes)


def polygon(label, points, size=(64, 48)):
    shares = [[100 * x / size[0], 100 * y / size[1]] for x, y in points]
    return result("polygonlabels", {"points": shares, "polygonlabels": [label]}, size)


def brush(label, rle, size=(64, 48)):
    return result("brushlabels", {"format": "rle", "rle": rle, "brushlabels": [label]}, size)


def task(id, image, *results, **changes):
    annotation = {"id": id, "was_cancelled": False, "result": list(results)}
    return {"id": id, "annotations": [annotation], "data": {"image": image}} | changes
