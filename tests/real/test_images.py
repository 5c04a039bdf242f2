"""The guard before a power cut. No test here issues the shutdown call."""

import os

import pytest

from tests.real import images
from tests.real.images import NotOurImage, check_own_image


@pytest.fixture(autouse=True)
def issued(monkeypatch):
    calls = []
    monkeypatch.setattr(images.fcntl, "ioctl", lambda *arguments: calls.append(arguments))
    return calls


def check(folder, image_file):
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        check_own_image(descriptor, image_file)
    finally:
        os.close(descriptor)


def test_an_ordinary_folder_is_refused(tmp_path):
    with pytest.raises(NotOurImage):
        check(tmp_path, tmp_path / "disk")


def test_only_the_mounted_image_itself_passes(make_image):
    ours, other = make_image("ext4"), make_image("ext4")
    check(ours.path, ours.file)
    with pytest.raises(NotOurImage, match="its loop device holds"):
        check(other.path, ours.file)
    with pytest.raises(NotOurImage):
        check(ours.path.parent, ours.file)


def test_the_root_file_system_is_refused_even_in_the_right_image(make_image, monkeypatch):
    image = make_image("ext4")
    monkeypatch.setattr(images, "_SYSTEM_ROOT", image.path)
    with pytest.raises(NotOurImage, match="root file system"):
        check(image.path, image.file)


def test_a_cut_checks_before_it_acts(make_image, issued):
    ours, other = make_image("ext4"), make_image("ext4")
    other.path, mounted = ours.path, other.path
    try:
        with pytest.raises(NotOurImage):
            other.cut_power(flush_log=False)
    finally:
        other.path = mounted
    assert not issued
