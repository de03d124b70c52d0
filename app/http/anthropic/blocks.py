"""The content blocks of a request."""

from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from castwell.app.api import limits
from castwell.app.api.bodies import ByType, History, types_refused
from castwell.app.api.foreign import ignored, refused
from castwell.app.api.messages import ImagePart, TextPart, image_in_base64

# A thought that the caller asked not to see comes back in its block's signature, after this.
SIGNATURE = "castwell:"

_NOT_STORED = "nothing is stored here"
_NO_CITATIONS = refused("answers have none; `/extract` gives sources", citations={"enabled": False})
_REFUSED_BLOCKS = {
    **types_refused(
        "this server runs no tools",
        "server_tool_use advisor_tool_result web_search_tool_result web_fetch_tool_result "
        "code_execution_tool_result bash_code_execution_tool_result tool_search_tool_result "
        "text_editor_code_execution_tool_result mcp_tool_use mcp_tool_result mcp_tool_listing "
        "container_upload browser_state",
    ),
    **types_refused("change `tools` instead", "tool_addition tool_removal"),
    "compaction": "send the summary as a block of text",
}

Part = TextPart | ImagePart


class Block(History):
    foreign = ignored("cache_control")  # every prefix is cached

    def parts(self) -> Iterator[Part]:
        """Yield what it adds to its message's content."""
        yield from ()


def parts_of(content: str | Sequence[Block]) -> Iterator[Part]:
    if not isinstance(content, str):
        for block in content:
            yield from block.parts()
    elif content:
        yield TextPart(type="text", text=content)


class TextBlock(Block):
    foreign = Block.foreign | ignored("citations")

    type: Literal["text"]
    text: str = Field(description="A piece of the content.")

    def parts(self) -> Iterator[Part]:
        yield from parts_of(self.text)


TextBlocks = Annotated[list[Annotated[TextBlock, ByType()]], limits.items(limits.MESSAGE_ITEMS)]


def _checked_base64(data: str) -> str:
    return image_in_base64(f"data:;base64,{data}")


class Base64Image(History):
    foreign = ignored("media_type")  # the file itself tells

    type: Literal["base64"]
    data: Annotated[str, AfterValidator(_checked_base64)] = Field(
        description="A JPEG, PNG, WebP or GIF file."
    )


class UrlImage(History):
    type: Literal["url"]
    data: Annotated[str, AfterValidator(image_in_base64)] = Field(
        alias="url", description="A `data:` URL."
    )


class ImageBlock(Block):
    foreign = Block.foreign | refused(
        "an image is always scaled to fit the model",
        transformations=({}, {"oversized_image": "downsize"}),
    )

    type: Literal["image"]
    source: Annotated[Base64Image | UrlImage, ByType(refused={"file": _NOT_STORED})] = Field(
        description="The image itself."
    )

    def parts(self) -> Iterator[Part]:
        yield ImagePart.model_construct(type="image_url", data=self.source.data)  # checked above


class TextSource(History):
    foreign = ignored("media_type")

    type: Literal["text"]
    content: str = Field(alias="data", description="The document's text.")


class ContentSource(History):
    type: Literal["content"]
    content: (
        str
        | Annotated[
            list[Annotated[TextBlock | ImageBlock, ByType()]], limits.items(limits.MESSAGE_ITEMS)
        ]
    ) = Field(description="The document's text and images.")


_REFUSED_SOURCES = {
    "base64": "send the PDF's text instead, or send the file to `/extract`",
    "url": "nothing is fetched",
    "file": _NOT_STORED,
}


class DocumentBlock(Block):
    foreign = Block.foreign | _NO_CITATIONS

    type: Literal["document"]
    source: Annotated[TextSource | ContentSource, ByType(refused=_REFUSED_SOURCES)] = Field(
        description="The document itself."
    )
    title: str = Field("", description="Shown before it.")
    context: str = Field("", description="Shown before it.")

    def parts(self) -> Iterator[Part]:
        for content in (self.title, self.context, self.source.content):
            yield from parts_of(content)


class SearchResultBlock(Block):
    foreign = Block.foreign | _NO_CITATIONS

    type: Literal["search_result"]
    title: str = Field(description="Shown before the content.")
    source: str = Field(description="Shown before the content.")
    content: TextBlocks = Field(description="What was found.")

    def parts(self) -> Iterator[Part]:
        for content in (self.title, self.source, self.content):
            yield from parts_of(content)


class ThinkingBlock(Block):
    type: Literal["thinking"]
    thinking: str = Field(description="What the assistant thought.")
    signature: str = Field("", description="As the reply gave it. It is not checked.")

    @property
    def thought(self) -> str:
        if not self.thinking and self.signature.startswith(SIGNATURE):
            return self.signature.removeprefix(SIGNATURE)
        return self.thinking


class UnreadBlock(Block):
    """Only Anthropic's own servers make these, and they hold nothing that a model here can read."""

    foreign = ignored("data from to trigger")

    type: Literal["redacted_thinking", "fallback"]


class ToolUseBlock(Block):
    foreign = Block.foreign | ignored("caller toolset_name")

    type: Literal["tool_use"]
    id: str = Field(description="Its result's `tool_use_id`.")
    name: str = Field(description="The tool's name.")
    input: Any = Field(None, description="The arguments.")


class ToolReferenceBlock(Block):
    type: Literal["tool_reference"]
    tool_name: str = Field(description="A tool with `defer_loading`, which is now offered.")

    def parts(self) -> Iterator[Part]:
        yield from parts_of(self.tool_name)


_ResultBlock = Annotated[
    TextBlock | ImageBlock | DocumentBlock | SearchResultBlock | ToolReferenceBlock,
    ByType(refused=_REFUSED_BLOCKS),
]


class ToolResultBlock(Block):
    foreign = Block.foreign | ignored("toolset_name")

    type: Literal["tool_result"]
    tool_use_id: str = Field(description="The call whose result this is.")
    content: str | Annotated[list[_ResultBlock], limits.items(limits.MESSAGE_ITEMS)] = Field(
        "", description="What the call returned."
    )
    is_error: bool = Field(False, description="Tell the model that the call failed.")
    status: Literal["completed", "failed"] = Field(
        "completed", description="`failed` is the same as `is_error`."
    )

    def result(self) -> Iterator[Part]:
        if self.is_error or self.status == "failed":  # chat templates have no place for a flag
            yield from parts_of("The call failed.")
        yield from parts_of(self.content)


_MessageBlock = Annotated[
    TextBlock
    | ImageBlock
    | DocumentBlock
    | SearchResultBlock
    | ThinkingBlock
    | UnreadBlock
    | ToolUseBlock
    | ToolResultBlock,
    ByType(refused=_REFUSED_BLOCKS),
]
MessageContent = str | Annotated[list[_MessageBlock], limits.items(limits.MESSAGE_ITEMS)]
