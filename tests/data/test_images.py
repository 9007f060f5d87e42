import functools
import gzip
import hashlib
import http.server
import io
import math
import tarfile
import threading
import tracemalloc

import numpy as np
import pytest
import threadpoolctl
from PIL import Image
from sklearn.datasets import load_digits

from nasjax import InputError
from nasjax.data import downloads, from_arrays, image_files, load_images, pixels, threads
from nasjax.data.dataset import channel_statistics
from nasjax.evaluators import windows
from nasjax.storage.folder import fingerprint
from tests.helpers import patterns

IMAGES, LABELS = patterns()


def same(one, other):
    return fingerprint(one) == fingerprint(other)


def test_the_digits_are_scikit_learns_and_the_splits_are_disjoint():
    data, digits = load_images("digits"), load_digits()
    splits = data.train, data.validation, data.test
    ours = [(label, *image.ravel()) for split in splits for image, label in zip(*split, strict=True)]
    assert sorted(ours) == sorted((label, *image) for image, label in zip(digits.data, digits.target, strict=True))


@pytest.mark.parametrize(
    "arrays",
    [
        (IMAGES.transpose(0, 3, 1, 2), LABELS),
        (IMAGES / 255, LABELS + 1),
        (IMAGES.astype(np.float32), np.eye(3)[LABELS]),
        (IMAGES.tolist(), np.array(["a", "b", "ç"])[LABELS]),
        (IMAGES.astype(np.int64), LABELS[:, None].astype(float)),
    ],
)
def test_arrays_as_people_have_them(arrays):
    assert same(from_arrays(*arrays), from_arrays(IMAGES, LABELS))


def test_a_rare_class_is_in_every_split():
    data = from_arrays(IMAGES, [0] * 117 + [1] * 3)
    assert [split.labels.sum() for split in (data.train, data.validation, data.test)] == [1, 1, 1]


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ((IMAGES, LABELS[:-1]), "120 images but 119 labels"),
        ((IMAGES * np.nan, LABELS), "NaN"),
        ((IMAGES, np.c_[LABELS, LABELS]), "not one-hot"),
        ((IMAGES, 0 * LABELS), "two classes"),
        ((IMAGES[:3], LABELS[:3]), "too few"),
        ((IMAGES.reshape(120, -1), LABELS), "must have shape"),
    ],
)
def test_bad_arrays(arrays, cause):
    with pytest.raises(InputError, match=cause):
        from_arrays(*arrays)


def write_idx(folder):
    folder.mkdir()
    for split, rows in (("train", slice(90)), ("t10k", slice(90, None))):
        for kind, values in (("images-idx3", IMAGES[rows, ..., 0]), ("labels-idx1", LABELS[rows].astype(np.uint8))):
            content = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes() + values.tobytes()
            (folder / f"{split}-{kind}-ubyte.gz").write_bytes(gzip.compress(content))
    return from_arrays(IMAGES[:90, ..., 0], LABELS[:90], test=(IMAGES[90:, ..., 0], LABELS[90:]))


def test_idx_and_npz(tmp_path):
    wanted = write_idx(tmp_path / "idx")
    np.savez(
        tmp_path / "a.npz",
        x_train=IMAGES[:90, ..., 0],
        y_train=LABELS[:90],
        x_test=IMAGES[90:, ..., 0],
        y_test=LABELS[90:],
    )
    assert same(load_images(tmp_path / "idx"), wanted) and same(load_images(tmp_path / "a.npz"), wanted)
    assert load_images(tmp_path / "a.npz", longest_side=4).shape == (3, 4, 1)
    np.savez(tmp_path / "b.npz", x_train=IMAGES, y_train=LABELS.astype(object))
    with pytest.raises(InputError, match="plain numbers"):
        load_images(tmp_path / "b.npz")


@pytest.mark.parametrize("hundred", [False, True])
def test_cifar_archives(hundred, tmp_path):
    images, labels = patterns(60, (32, 32, 3))
    records = np.c_[np.full((60, int(hundred)), 9), labels, images.transpose(0, 3, 1, 2).reshape(60, -1)].astype(
        np.uint8
    )
    names = ["train", "test"] if hundred else [*(f"data_batch_{number}" for number in range(1, 6)), "test_batch"]
    with tarfile.open(tmp_path / "c.tar.gz", "w:gz") as archive:
        for name in names:
            member, batch = tarfile.TarInfo(f"cifar/{name}.bin"), records[30:] if "test" in name else records[:30]
            member.size = batch.size
            archive.addfile(member, io.BytesIO(batch.tobytes()))
    assert same(load_images(tmp_path / "c.tar.gz").test, (images[30:], labels[30:].astype(np.int32)))


def test_every_kind_of_file_gives_the_same_picture(tmp_path):
    picture = np.kron(np.array([[0, 100, 200], [50, 150, 255]], np.uint8), np.ones((16, 16), np.uint8))
    grey, turned = Image.fromarray(picture), Image.Exif()
    turned[0x0112] = 6
    clear = np.dstack([np.where(picture == 255, 0, picture)] * 3 + [np.where(picture == 255, 0, 255)]).astype(np.uint8)
    grey.save(tmp_path / "grey.PNG")
    grey.convert("P").save(tmp_path / "palette.gif")
    Image.fromarray(clear).save(tmp_path / "clear.png")
    Image.fromarray(picture.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    Image.fromarray(np.rot90(picture)).save(tmp_path / "turned.JPG", exif=turned, quality=100)
    for path in tmp_path.iterdir():
        assert image_files.inspect(path)[0] == (32, 48)
        assert np.abs(image_files.read_image(path, (32, 48), 3).pixels.astype(int) - picture[..., None]).max() <= 2, (
            path
        )


def test_resizing_equals_pillows():
    image = patterns(1, (37, 50, 3))[0]
    wanted = np.asarray(Image.fromarray(image[0]).resize((64, 12), Image.Resampling.BILINEAR))
    assert np.abs(pixels.resize(image, (12, 64))[0].astype(int) - wanted).max() <= 1


@pytest.mark.parametrize("size", [(20, 12), (7, 9), (24, 40)])
def test_resized_bytes_do_not_depend_on_the_order_of_the_sums(size):
    images = np.random.default_rng(0).integers(0, 256, (500, 12, 20, 3), np.uint8)
    columns_first = pixels.resize(images.swapaxes(1, 2), size[::-1]).swapaxes(1, 2)
    np.testing.assert_array_equal(pixels.resize(images, size), columns_first)


def test_enlarging_takes_little_memory_beyond_its_result():
    images = np.full((600, 48, 48, 3), 7, np.uint8)
    tracemalloc.start()
    enlarged, peak = pixels.resize(images, (192, 192)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * enlarged.nbytes and (enlarged == 7).all()


def test_a_long_signal_is_resized_in_little_memory():
    ramp = np.arange(100_000, dtype=np.float32).reshape(1, 1, -1, 1)
    tracemalloc.start()
    resized, peak = pixels.resize(ramp, (1, 4096)), tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**25 and resized.dtype == np.float32
    centres = (np.arange(4096) + 0.5) * 100_000 / 4096 - 0.5
    np.testing.assert_allclose(resized.ravel()[1:-1], centres[1:-1], atol=0.1)


@pytest.mark.parametrize("splits", [[""], ["Train", "val", "test"]])
def test_class_folders(splits, tmp_path):
    for split in splits:
        for name in ("zèbre", "猫", "ant"):
            (tmp_path / split / name).mkdir(parents=True)
            for stray in ("notes.txt", "._0.png"):
                (tmp_path / split / name / stray).write_text("stray")
            for index in range(5):
                Image.new("RGB", (100 + 14 * index, 64), (len(name), len(split), index)).save(
                    tmp_path / split / name / f"{index}.png"
                )
    data = load_images(tmp_path)
    assert (data.classes, data.shape, len(data.test.labels)) == (
        ("ant", "zèbre", "猫"),
        (32, 64, 3),
        3 if splits == [""] else 15,
    )
    assert data.train.images[:, 0, 0, 0].tolist() == [len(data.classes[label]) for label in data.train.labels]
    (tmp_path / splits[0] / "ant" / "broken.jpg").write_text("not an image")
    with pytest.raises(InputError, match=r"broken\.jpg"):
        load_images(tmp_path)


def test_downloads_are_checked_kept_and_explained_offline(tmp_path, monkeypatch, capsys):
    wanted = write_idx(tmp_path / "site")
    sums = {path.name: f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}" for path in (tmp_path / "site").iterdir()}
    asked = []

    class FailsAtFirst(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            return self.send_error(503) if len(asked) == 1 else super().do_GET()

    handler = functools.partial(FailsAtFirst, directory=tmp_path / "site")
    monkeypatch.setenv("NASJAX_DATA", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/"
        sources = {
            "good": sums,
            "spoilt": dict.fromkeys(sums, "md5:" + "0" * 32),
            "gone": {"gone.gz": "md5:" + "0" * 32},
        }
        monkeypatch.setattr(
            downloads, "SOURCES", {name: downloads.Source(url, checksums) for name, checksums in sources.items()}
        )
        assert same(load_images("good"), wanted) and asked[0] == asked[1] and "100%" in capsys.readouterr().err
        with pytest.raises(InputError, match="does not match its checksum"):
            load_images("spoilt")
        with pytest.raises(InputError, match=f"put them in {tmp_path / 'cache' / 'gone'}"):
            load_images("gone")
        server.shutdown()
    assert same(load_images("good"), wanted)


def test_large_data_is_streamed_whole_and_without_the_test_split(monkeypatch):
    data = from_arrays(IMAGES, LABELS)
    monkeypatch.setattr(windows, "RESIDENT_BYTES", 8 * 10 * IMAGES[0].nbytes)
    pieces = [windows.Windows(data)[counter] for counter in range(9)]
    assert {(len(piece.train.labels), piece.test) for piece in pieces} == {(10, None)}
    np.testing.assert_array_equal(np.concatenate([piece.train.images for piece in pieces])[:84], data.train.images)


def save_all(folder, images, labels, suffix="png"):
    for index, (image, label) in enumerate(zip(images, labels, strict=True)):
        (folder / str(label)).mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(folder / str(label) / f"{index}.{suffix}")


def test_splits_are_never_taken_for_classes(tmp_path):
    save_all(tmp_path / "flat", IMAGES[:20], ["train", "test"] * 10)
    with pytest.raises(InputError, match="splits without classes"):
        load_images(tmp_path / "flat")
    for name, images in (("seg_train", IMAGES[:12]), ("seg_test", IMAGES[12:24])):
        save_all(tmp_path / "named" / name, images, LABELS[:12])
    assert load_images(tmp_path / "named").classes == ("0", "1", "2")


@pytest.mark.parametrize(("kind", "factor", "suffix"), [(np.uint16, 4, "png"), (np.int32, 1, "tif"), ("f", 16, "tif")])
def test_deep_images_keep_their_levels(kind, factor, suffix, tmp_path):
    save_all(tmp_path / "deep", IMAGES[:15, ..., 0].astype(kind) * factor, LABELS[:15], suffix)
    save_all(tmp_path / "plain", IMAGES[:15, ..., 0], LABELS[:15])
    deep, plain = (load_images(tmp_path / name).train.images.astype(int) for name in ("deep", "plain"))
    assert np.abs(deep - plain).max() <= 1


def test_many_channels_first_and_splits_on_two_scales():
    assert from_arrays(np.random.default_rng(0).random((12, 6, 16, 16)), LABELS[:12]).shape == (16, 16, 6)
    with pytest.raises(InputError, match="one scale"):
        from_arrays(IMAGES / 255, LABELS, test=(IMAGES, LABELS))


@pytest.mark.parametrize("shape", [(3, 1, 1, 50_000), (90, 30, 17, 3), (1, 1, 1, 1)])
def test_the_channels_statistics_are_numpys(shape):
    examples = np.random.default_rng(0).normal(1000, 2, shape).astype("f")
    mean, std = channel_statistics(examples)
    np.testing.assert_allclose(mean, examples.mean((0, 1, 2), float), rtol=1e-6)
    np.testing.assert_allclose(std, examples.std((0, 1, 2), float) if examples.size > 1 else 1, rtol=1e-6)


def test_slow_items_go_to_threads_and_keep_their_order_and_the_limit_of_blas(monkeypatch):
    before, here = threadpoolctl.threadpool_info(), threading.get_ident()
    for seconds, are_here in ((math.inf, [True] * 600), (-math.inf, [True] + [False] * 599)):
        monkeypatch.setattr(threads, "_QUICK_SECONDS", seconds)
        found = threads.in_threads_if_slow(lambda item: (item, threading.get_ident() == here), range(600))
        assert found == list(enumerate(are_here))
    assert threadpoolctl.threadpool_info() == before
