import sys

import pytest

# These modules cannot even be imported there.
collect_ignore_glob = ["*.py"] if sys.platform == "win32" else []


@pytest.fixture(autouse=True)
def linux():
    if sys.platform != "linux":
        pytest.skip("these tests drive Linux itself")


@pytest.fixture
def make_image(tmp_path):
    """Makes and mounts loop images, which last until the test ends."""
    from tests.real.images import Image, why_no_images

    images = []

    def make(kind, **options):
        if reason := why_no_images(kind):
            pytest.skip(reason)
        images.append(Image(tmp_path.resolve() / f"image-{len(images)}", kind, **options))
        images[-1].mount()
        return images[-1]

    yield make
    for image in images:
        image.discard()
