import pytest

from labelmill.model.schema import Box
from tests.formats.reading import read
from tests.support.datasets import put, put_image
from tests.support.drawings import table

HEADER, ROW = "filename,width,height,class,xmin,ymin,xmax,ymax", "a.jpg,64,48,café,8,12.5,32,24"
CLEAN = f"{HEADER}\n{ROW}\n"


@pytest.mark.parametrize(
    "text",
    [
        *(CLEAN.replace(",", separator) for separator in (",", ";", "\t", ", ")),
        *(CLEAN.replace("\n", end) for end in ("\r\n", "\r", "\n\n,,,\n")),
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        CLEAN.replace(",", ";").replace("12.5", "12,5"),
        f"sep=,\nLabels, May\n\n{HEADER.upper()}\n{ROW}",
        f",{HEADER}\n0,{ROW}\n,{HEADER}",
        '"Y Max","x_max","label","X min","ymin","File Name"\n24,32,"café",8,12.5,a.jpg',
        "/data/a.jpg,8,12.5,32,24,café",
    ],
)
def test_a_table_however_it_is_saved(tmp_path, text):
    result = read(table(tmp_path, text))
    ((item,),) = (sample.objects for sample in result.samples)
    assert (item.name, item.box) == ("café", Box(8, 12.5, 32, 24))
    assert set(result.codes) <= {"encoding-guessed"}


def test_retinanets_background_row(tmp_path):
    put_image(tmp_path / "b.jpg")
    result = read(table(tmp_path, "b.jpg,,,,,\na.jpg,1,1,9,9,cat\n"))
    assert {s.key: len(s.objects) for s in result.samples} == {"a.jpg": 1, "b.jpg": 0}


def test_open_images(tmp_path):
    header = "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsOccluded,IsGroupOf"
    put(tmp_path / "class-descriptions-boxable.csv", "/m/01yrx,Cat\n")
    text = f'{header}\na,xclick,/m/01yrx,1,"0,125",0.5,0.25,1,-1,1'
    (sample,) = read(table(tmp_path, text, "validation-annotations-bbox.csv")).samples
    (item,) = sample.objects
    assert (sample.split, item.name, item.box) == ("val", "Cat", Box(8, 12, 32, 48))
    assert (item.crowd, item.occluded) == (True, 0)


@pytest.mark.parametrize(
    ("text", "code", "words"),
    [
        (CLEAN + ROW.replace("12.5", "12,5"), "annotation-invalid", "9 cells for 8 columns"),
        (CLEAN + ROW.replace("32", ""), "annotation-invalid", "xmax"),
        ("image,x,y,w,h,label\na.jpg,8,12,32,24,cat", "reading-unclear", "columns x, y, w, h"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, code, words):
    result = read(table(tmp_path, text))
    assert result.failed and words in result.message(code)
