"""Sound files as people save them, and folders of them."""

import struct

import numpy as np
import pytest
import soundfile

from signbit import SignbitError, data
from signbit.data import audio, recordings, storage


def beep(rate, seconds=0.3, hertz=440, height=0.5):
    time = np.arange(round(rate * seconds)) / rate
    return height * np.sin(2 * np.pi * hertz * time) * np.sin(np.pi * time / seconds) ** 2


def save(path, sound, rate=8000, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, sound, rate, **options)
    return path


@pytest.mark.parametrize(
    ("name", "rate", "channels", "subtype", "steps"),
    [
        ("a.wav", 8000, 1, "PCM_16", 1),
        ("a.WAV", 44100, 2, "PCM_24", 2),
        ("a.wav", 96000, 6, "FLOAT", 2),
        ("a.wav", 11025, 1, "PCM_U8", 400),
        ("a.wav", 8000, 1, "ULAW", 600),
        ("größe 音.flac", 22050, 2, "PCM_16", 2),
        ("a.aiff", 4000, 1, "PCM_16", 4),
        ("a.ogg", 48000, 2, "VORBIS", 600),
        ("a.ogg", 48000, 1, "OPUS", 1500),
        ("a.mp3", 44100, 2, None, 600),
    ],
)
def test_every_format_gives_the_same_samples(name, rate, channels, subtype, steps, tmp_path):
    path = save(tmp_path / name, beep(rate)[:, None].repeat(channels, 1), rate, subtype=subtype)
    sound = data.read_sound(path, 8000)
    assert sound.dtype == np.int16
    np.testing.assert_allclose(sound, beep(8000) * 2**15, atol=steps)


@pytest.mark.parametrize("name", ["a.mp3", "a.wav"])
def test_blocks_join_without_a_click(name, tmp_path, monkeypatch):
    path = save(tmp_path / name, beep(44100, 2), 44100)
    whole = data.read_sound(path, 8000)
    monkeypatch.setattr(recordings, "_BLOCK_VALUES", 1000)
    np.testing.assert_allclose(data.read_sound(path, 8000), whole, atol=1)


def test_channels_that_cancel_are_not_taken_for_silence(tmp_path):
    path = save(tmp_path / "a.wav", np.stack([beep(8000), -beep(8000)], 1))
    np.testing.assert_allclose(data.read_sound(path, 8000), beep(8000) * 2**15, atol=1)


def test_an_mp3_is_never_read_only_in_part(tmp_path):
    path = save(tmp_path / "a.mp3", beep(44100, 2), 44100)
    path.write_bytes(path.read_bytes() * 2)
    with pytest.raises(SignbitError, match="does not give its whole length"):
        data.read_sound(path, 8000)


def test_a_wav_whose_recorder_never_wrote_its_length_is_read_whole(tmp_path):
    path = save(tmp_path / "a.wav", beep(8000))
    content, whole = bytearray(path.read_bytes()), data.read_sound(path, 8000)
    content[4:8] = content[40:44] = b"\xff" * 4
    path.write_bytes(content)
    np.testing.assert_array_equal(data.read_sound(path, 8000), whole)


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.wav", lambda path: path.write_text("RIFF and nothing else"), "damaged or not sound"),
        ("a.wav", lambda path: None, "No such file"),
        ("a.wav", lambda path: save(path, np.zeros(0)), "holds no sound"),
        ("a.wav", lambda path: save(path, [0, np.nan], subtype="FLOAT"), "NaN"),
        ("a.wav", lambda path: save(path, [0, 9000.0], subtype="FLOAT"), "outside -1 to 1"),
        ("a.wav", lambda path: save(path, np.zeros(9), 500), "its rate is 500 Hz"),
        ("a.m4a", lambda path: path.write_text("ftyp"), "ffmpeg"),
    ],
)
def test_a_bad_file_is_named_with_its_fault(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(SignbitError, match=f"{name}: .*{message}"):
        data.read_sound(tmp_path / name, 8000)


@pytest.mark.parametrize(("read", "hours"), [(data.read_sound, 1), (recordings.blocks, 24)])
def test_a_recording_past_the_limit_is_refused_from_its_header(read, hours, tmp_path):
    path, size = save(tmp_path / "a.wav", np.zeros(1), 1000), 2 * (hours * 3_600_000 + 1)
    with path.open("r+b") as file:
        file.seek(40)
        file.write(struct.pack("<I", size))
        file.truncate(44 + size)  # which takes no room on disk
    with pytest.raises(SignbitError, match=f"limit of {hours} h"):
        next(iter(read(path, 8000)))


def test_clips_past_the_limit_of_size_are_refused(tmp_path, monkeypatch):
    save(tmp_path / "noise" / "fan.wav", beep(8000, 4))
    monkeypatch.setattr(storage, "MAX_BYTES", 50_000)
    with pytest.raises(SignbitError, match="limit of 50,000 bytes"):
        data.read(tmp_path)


def test_a_word_is_centred_wherever_it_lies_and_whatever_the_offset():
    word = (beep(8000) * 2**14).astype(np.int16)
    for before, after, offset in (0, 0, 0), (15_000, 100, 0), (0, 9000, 5000):
        clip = audio.loudest_clip(np.pad(word, (before, after)) + offset, 8000)
        assert len(clip) == 8000 and abs(clip.argmax() - 4000) <= 100


def test_folders_become_classes_of_clips(tmp_path):
    thrice = np.tile(np.pad(0.5 * np.sin(np.arange(11_000)), 9000), 3)
    save(tmp_path / "yes" / "once.flac", beep(44100), 44100)
    save(tmp_path / "yes" / "thrice.wav", thrice, 16000)
    save(tmp_path / "yes" / "muted.wav", np.zeros(100), 16000)
    save(tmp_path / "_unknown_" / "cat.ogg", beep(16000), 16000)
    save(tmp_path / "_background_noise_" / "fan.wav", beep(8000, 4.5))
    (tmp_path / "yes" / "notes.txt").write_text("by the window")
    found = data.read(tmp_path)
    assert (found.rate, found.classes) == (16000, ("no keyword", "unknown", "yes"))
    assert found.train.x.shape == (9, 16000) and found.train.x.dtype == np.int16
    assert np.bincount(found.train.y).tolist() == [4, 1, 4]
    assert all(name in found.summary() for name in ("notes.txt", "muted.wav", "16,000 Hz"))


def test_one_word_is_enough_and_narrow_recordings_stay_narrow(tmp_path):
    for split in "train", "test":
        save(tmp_path / split / "7" / "a.wav", beep(8000))
    found = data.read(tmp_path)
    assert (found.rate, found.classes, len(found.test)) == (8000, ("7", "no keyword"), 1)


def test_folders_that_cannot_be_learnt_from(tmp_path):
    save(tmp_path / "loose.wav", beep(8000))
    with pytest.raises(SignbitError, match="one subfolder a class, of WAV"):
        data.read(tmp_path, kind="audio")
    save(tmp_path / "yes" / "a.wav", np.zeros(100))
    with pytest.raises(SignbitError, match="every recording is silent"):
        data.read(tmp_path)
    with pytest.raises(SignbitError, match="sound is for classification"):
        data.read(tmp_path, task="anomaly")
