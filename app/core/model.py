"""What the core knows of the model, and what it keeps from one request to the next."""

from typing import NamedTuple

from castwell.app.core.learning.tuning import Tuning
from castwell.app.core.scoring import Priors
from castwell.app.documents.pool import DocumentPool
from castwell.models.chat.format import ChatFormat


class Model(NamedTuple):
    chat_format: ChatFormat
    max_model_len: int
    priors: Priors
    documents: DocumentPool
    tuning: Tuning | None = None  # that of the request's adapter
    takes_images: bool = False
    name: str = ""

    @property
    def why_no_images(self) -> str:
        return f"the model `{self.name}` takes no images; serve a vision model"
