import struct
import tracemalloc
import zlib

import numpy as np
import pillow_heif
import pytest
from data_files import random_images, write_image
from PIL import ExifTags, Image

from signbit import SignbitError, data
from signbit.data import ReadOptions, storage

GREY, RGB = random_images(1, 6, 8)[0], random_images(1, 6, 8, 3)[0]


def write_classes(root, names, pixels=RGB, count=2):
    for name in names:
        for index in range(count):
            write_image(root / name / f"{index}.png", pixels)
    return root


def palette_image():
    image = Image.fromarray(GREY)
    image.putpalette([255 - level for level in range(256) for _ in range(3)])
    return image


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (GREY, GREY),
        (np.dstack([GREY] * 3), GREY),
        (np.dstack([GREY] * 3 + [np.full_like(GREY, 255)]), GREY),
        (np.dstack([GREY, np.full_like(GREY, 255)]), GREY),
        (np.dstack([np.zeros_like(RGB), GREY]), 255 - GREY),
        (GREY.astype(np.uint16) * 257, GREY),
        (palette_image(), 255 - GREY),
        (GREY > 127, (GREY > 127) * 255),
    ],
    ids=["grey", "RGB", "RGBA", "grey and alpha", "ink on nothing", "16-bit", "palette", "1-bit"],
)
@pytest.mark.parametrize("channels", [1, 3])
def test_every_colour_mode_gives_the_picture(tmp_path, stored, expected, channels):
    pixels = data.read_image(write_image(tmp_path / "a.png", stored), (channels, 6, 8))
    assert pixels.dtype == np.uint8 and np.array_equal(pixels, [expected] * channels)


@pytest.mark.parametrize("bits", [8, 12, 16])
@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_files_give_the_picture_however_many_bits_they_use(tmp_path, bits, suffix):
    stored = GREY.astype(np.uint16) << (bits - 8)
    path = tmp_path / f"a.{suffix}"
    if suffix == "pgm":
        path.write_bytes(b"P5 8 6 65535\n" + stored.astype(">u2").tobytes())
    else:
        write_image(path, stored)
    assert np.array_equal(data.read_image(path, (1, 6, 8))[0], GREY)


def test_a_dark_image_is_never_scaled_otherwise_than_its_data_set(tmp_path):
    write_classes(tmp_path, ["bright"], GREY.astype(np.uint16) << 4, 1)
    write_classes(tmp_path, ["black"], np.zeros((6, 8), np.uint16), 1)
    assert np.array_equal(data.read(tmp_path).train.x[:, 0], [0 * GREY, GREY])
    write_classes(tmp_path, ["dark"], GREY.astype(np.uint16), 1)
    with pytest.raises(SignbitError, match="--bits 12"):
        data.read(tmp_path)
    x = data.read(tmp_path, options=ReadOptions(bits=12)).train.x
    assert np.array_equal(x[1:, 0], [GREY, GREY >> 4])
    with pytest.raises(SignbitError, match="past --bits 10"):
        data.read(tmp_path, options=ReadOptions(bits=10))


def colour_png(path, pixels):
    """Pillow cannot write 16 bits a colour."""
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(rows), b"IEND"]
    framed = (struct.pack(f">I{len(c)}sI", len(c) - 4, c, zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def test_16_bit_colour_is_read_or_refused_but_never_blank(tmp_path):
    path = colour_png(tmp_path / "a.png", RGB.astype(np.uint16) << 8)
    assert np.array_equal(data.read_image(path, (3, 6, 8)), RGB.transpose(2, 0, 1))
    with pytest.raises(SignbitError, match="8 bits a colour"):
        data.read_image(colour_png(path, RGB.astype(np.uint16) << 4), (3, 6, 8))


def test_white_ink_on_nothing_is_laid_over_black(tmp_path):
    path = write_image(tmp_path / "a.png", np.dstack([np.full_like(RGB, 255), GREY]))
    assert np.array_equal(data.read_image(path, (1, 6, 8))[0], GREY)


def test_images_are_known_by_content_and_other_files_are_counted(tmp_path):
    write_image(tmp_path / "a/0.pgm", GREY)
    write_image(tmp_path / "b/1.png", GREY).rename(tmp_path / "b/scan")
    write_image(tmp_path / "b/2.png", GREY).rename(tmp_path / "b/scan.001")
    (tmp_path / "b/notes").write_text("P5 is the best")
    (tmp_path / "b/3.dcm").write_bytes(bytes(200))
    dataset = data.read(tmp_path)
    assert np.array_equal(dataset.train.x[:, 0], [GREY] * 3)
    (note,) = dataset.notes
    assert note.startswith("left out 2 files") and "3.dcm" in note


def test_a_transparent_palette_entry_is_white(tmp_path):
    path = write_image(tmp_path / "a.png", palette_image(), transparency=int(GREY[0, 0]))
    assert data.read_image(path, (3, 6, 8))[:, 0, 0].tolist() == [255] * 3


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_colours(tmp_path, mode):
    image = Image.new("RGB", (50, 30), (200, 100, 20)).convert(mode)
    pixels = data.read_image(write_image(tmp_path / "a.jpg", image), (3, 4, 4))
    assert np.allclose(pixels.T, (200, 100, 20), atol=3)


@pytest.mark.parametrize(("orientation", "turns"), [(1, 0), (3, 2), (6, 1), (8, 3)])
def test_photos_are_turned_upright(tmp_path, orientation, turns):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    for name in "ab":
        write_image(tmp_path / name / "0.png", np.rot90(RGB, turns), exif=exif)
    assert np.array_equal(data.read(tmp_path).train.x[0], RGB.transpose(2, 0, 1))


def test_a_folder_as_people_leave_it(tmp_path):
    write_classes(tmp_path, ["dog", "cafe\u0301", "train", "__MACOSX", ".thumbnails"])
    write_image(tmp_path / "dog/more/big.JPEG", random_images(1, 300, 200)[0])
    write_image(tmp_path / "cover.png", RGB)
    (tmp_path / "empty").mkdir()
    (tmp_path / "dog/loop").symlink_to(tmp_path / "dog")
    for stray in (".DS_Store", "dog/._0.png", "dog/Thumbs.db", "dog/notes.txt", "labels.csv"):
        (tmp_path / stray).write_text("stray")
    dataset = data.read(tmp_path)
    assert dataset.classes == ("caf\u00e9", "dog", "train") and dataset.test is None
    assert dataset.train.y.tolist() == [0, 0, 1, 1, 1, 2, 2]
    assert dataset.train.x.shape == (7, 3, 6, 8)


def test_splits_share_the_training_classes(tmp_path):
    write_classes(tmp_path, ["Train/10", "Train/2", "Train/1", "val/2", "test/10"], GREY)
    dataset = data.read(tmp_path)
    assert dataset.classes == ("1", "2", "10") and dataset.train.x.shape == (6, 1, 6, 8)
    assert dataset.validation.y.tolist() == [1, 1] and dataset.test.y.tolist() == [2, 2]


def test_unlabelled_test_images_are_no_split(tmp_path):
    assert data.read(write_classes(tmp_path, ["train/a", "train/b", "test"])).test is None


@pytest.mark.parametrize(
    ("folders", "cause"),
    [
        (["train/cat", "train/dog", "test/Cats"], "'Cats', which the training split lacks"),
        (["train/cat", "train/dog", "bird"], "'bird' beside them"),
        (["train/a", "train/b", "val/a", "valid/b"], "two folders"),
        (["test/cat", "test/dog"], "no training split"),
        (["cat"], "one class"),
        (["."], "one subfolder a class"),
    ],
)
def test_layouts_in_doubt_are_refused(tmp_path, folders, cause):
    with pytest.raises(SignbitError, match=cause):
        data.read(write_classes(tmp_path, folders))


def test_large_images_shrink_and_a_shape_can_be_asked_for(tmp_path):
    photo = random_images(1, 150, 200, 3)[0]
    write_classes(tmp_path, "ab", photo)
    assert data.read(tmp_path).train.x.shape == (4, 3, 48, 64)
    expected = Image.fromarray(photo).convert("L").resize((12, 10), Image.Resampling.BILINEAR)
    assert np.array_equal(data.read(tmp_path, shape=(1, 10, 12)).train.x[0, 0], expected)


def png_claiming(content, side):
    header = b"IHDR" + struct.pack(">II", side, side) + content[24:29]
    return content[:12] + header + struct.pack(">I", zlib.crc32(header)) + content[33:]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda content: b"", "not an image"),
        (lambda content: content[:100], "truncated"),
        (lambda content: png_claiming(content, 9_000), "past the limit"),
        (lambda content: png_claiming(content, 100_000), "past the limit"),
    ],
)
def test_a_damaged_image_is_refused_by_name(tmp_path, damage, cause):
    path = write_classes(tmp_path, "ab") / "b/1.png"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(SignbitError, match=rf"1\.png.*{cause}"):
        data.read(tmp_path)


def test_memory_does_not_grow_with_the_pixels(tmp_path, monkeypatch):
    monkeypatch.setattr(storage, "MEMORY_BYTES", 2**20)
    monkeypatch.setattr(storage, "CHUNK_BYTES", 2**19)
    write_classes(tmp_path, "ab", np.full((4, 4), 7, np.uint8), count=100)
    tracemalloc.start()
    x = data.read(tmp_path, shape=(3, 200, 200)).train.x
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4 and len(x) == 200 and (x == 7).all()


@pytest.mark.parametrize("suffix", ["HEIC", "avif"])
def test_a_phone_s_photo_is_turned_upright(tmp_path, suffix):
    upright = np.zeros((64, 32, 3), np.uint8)
    upright[:32, :, 0], upright[32:, :16, 2] = 200, 200
    stored, exif = Image.fromarray(np.rot90(upright)), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    (path := tmp_path / "cat" / f"1.{suffix}").parent.mkdir()
    if suffix == "avif":
        stored.save(path, exif=exif, quality=95)
    else:
        photo = pillow_heif.from_pillow(stored)
        photo.save(path, exif=exif.tobytes(), quality=95)
    write_image(tmp_path / "dog/1.png", upright)
    x = data.read(tmp_path).train.x.astype(int)
    assert x.shape == (2, 3, 64, 32) and np.abs(x[0] - x[1]).mean() < 5
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(SignbitError, match=rf"1\.{suffix}"):
        data.read(tmp_path)
