"""Encodes prompts' images on threads of their own, and keeps the embeddings for a while."""

import threading
from base64 import b64decode
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import lru_cache, partial
from hashlib import sha256
from typing import NamedTuple
from weakref import WeakValueDictionary

import torch
from PIL.Image import Image

from castwell.models.chat.image_spans import ImageSpan, PromptImages
from castwell.models.chat.prompt import MessageImage
from castwell.models.errors import RequestError
from castwell.models.image_files import ImageError, decode, open_image
from castwell.models.vision.processor import ImageProcessor, ProcessedImage
from castwell.models.vision.tower import VisionTower

_CACHE_BYTES = 256 << 20
_TENANT_BYTES = 2 << 30  # of embeddings, which waiting requests keep after the cache drops them


class EncodedImage(NamedTuple):
    digest: bytes
    text: str  # replaces the image's placeholder in a prompt
    embeddings: list[torch.Tensor]  # for each run of image tokens in that text
    grid: torch.Tensor | None  # for M-RoPE

    @property
    def size(self) -> int:
        return sum(each.nbytes for each in self.embeddings)


class Job(NamedTuple):
    tenant: int
    scope: str  # only jobs of one scope share embeddings
    images: list[MessageImage]
    check_fit: Callable[[list[str]], None]  # raises if the first images' texts overfill the prompt
    is_closed: Callable[[], bool]


class _Cache:
    """The least recently used go first. Any thread may use it."""

    def __init__(self, max_bytes: int) -> None:
        self._room = max_bytes
        self._images = OrderedDict[bytes, EncodedImage]()
        self._lock = threading.Lock()

    def get(self, digest: bytes) -> EncodedImage | None:
        with self._lock:
            if digest in self._images:
                self._images.move_to_end(digest)
            return self._images.get(digest)

    def add(self, image: EncodedImage) -> None:
        with self._lock:
            self._images[image.digest] = image
            self._room -= image.size
            while self._room < 0 and len(self._images) > 1:
                _, dropped = self._images.popitem(last=False)
                self._room += dropped.size


class ImageEncoder:
    def __init__(
        self, processor: ImageProcessor, tower: VisionTower, cache_bytes: int = _CACHE_BYTES
    ) -> None:
        self._processor = processor
        self._tower = tower
        self.turns = tower.turns
        self._cache = _Cache(cache_bytes)
        # Each tenant's thread waits for one piece at a time, so tenants take turns at the tower.
        self._tower_thread = ThreadPoolExecutor(1, "vision")
        new_thread = partial(ThreadPoolExecutor, 1, "images")
        self._threads = defaultdict[int, ThreadPoolExecutor](new_thread)
        self._alive = defaultdict[int, WeakValueDictionary[int, torch.Tensor]](WeakValueDictionary)

    def encode(self, job: Job) -> Future[list[EncodedImage]]:
        """Images that are all in the cache wait for no others, and nor does a bad header."""
        digests = [_digest(job, image) for image in job.images]
        cached = list(filter(None, map(self._cache.get, digests)))
        if len(cached) < len(digests):
            for number in range(len(digests)):
                with _opened(job, number):
                    pass
            return self._threads[job.tenant].submit(self._encode_all, job, digests)
        done = Future[list[EncodedImage]]()
        done.set_result(cached)
        return done

    def place(self, images: list[EncodedImage], tokens: list[int]) -> PromptImages:
        """Find the images in the tokens of a prompt that has their texts."""
        spans = []
        end = 0
        for image in images:
            for number, embeddings in enumerate(image.embeddings):
                start = tokens.index(self._tower.image_token, end)
                end = start + embeddings.shape[1]
                spans.append(ImageSpan(start, end, b"%b%d" % (image.digest, number), embeddings))
        grids = [image.grid for image in images if image.grid is not None]
        positions = self._tower.rope_positions(tokens, grids) if grids else None
        return PromptImages(spans, self._tower.is_bidirectional, positions)

    def close(self) -> None:
        for thread in [self._tower_thread, *self._threads.values()]:
            thread.shutdown(cancel_futures=True)

    def _encode_all(self, job: Job, digests: list[bytes]) -> list[EncodedImage]:
        """All are measured first, so that a refusal is quick. Pixels are too large to keep."""
        process = lru_cache(maxsize=1)(partial(self._process, job))
        known = {digest: self._cache.get(digest) for digest in digests}
        texts = []
        for number, digest in enumerate(digests):
            texts.append((known[digest] or process(number)).text)
            job.check_fit(texts)

        encoded = []
        for number, digest in enumerate(digests):
            image = known[digest] or self._encode_one(job, digest, process(number))
            known[digest] = image
            encoded.append(image)
        return encoded

    def _process(self, job: Job, number: int) -> ProcessedImage:
        _stop_if_closed(job)
        with _opened(job, number) as image:
            return self._processor.process(decode(image))

    def _encode_one(self, job: Job, digest: bytes, processed: ProcessedImage) -> EncodedImage:
        alive = self._alive[job.tenant]
        embeddings = []
        check = partial(_stop_if_closed, job)
        if sum(tensor.nbytes for tensor in alive.values()) > _TENANT_BYTES:
            message = f"waiting requests' images fill the {_TENANT_BYTES >> 20} MiB set aside"
            raise RequestError("overloaded", message)
        for piece in processed.pieces:
            tensor = self._tower_thread.submit(self._tower.encode, piece, check).result()
            alive[id(tensor)] = tensor
            embeddings.append(tensor)
        grid = processed.pieces[0].get("image_grid_thw")
        image = EncodedImage(digest, processed.text, embeddings, grid)
        self._cache.add(image)
        return image


@contextmanager
def _opened(job: Job, number: int) -> Iterator[Image]:
    try:
        with open_image(b64decode(job.images[number]["data"])) as image:
            yield image
    except ImageError as error:
        raise RequestError("invalid_request", f"image {number + 1} {error}", "messages") from None


def _digest(job: Job, image: MessageImage) -> bytes:
    content = sha256(image["data"].encode()).digest()
    return sha256(content + f"{job.tenant}:{job.scope}".encode()).digest()


def _stop_if_closed(job: Job) -> None:
    if job.is_closed():
        raise CancelledError
