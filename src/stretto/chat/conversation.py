"""Chat messages, as callers send them."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, field_validator

from stretto.core.fields import Fields, Text


def _joined_text(content: Any) -> Any:
    if not isinstance(content, list):
        return content
    texts = []
    for part in content:
        match part:
            case {"type": "text", "text": str(text)}:
                texts.append(text)
            case {"type": str(kind)} if kind != "text":
                raise ValueError(f"this model reads only text, not parts of the type {kind[:40]!r}")
            case _:
                raise ValueError('a part must look like {"type": "text", "text": "..."}')
    return "\n".join(texts)


class Message(Fields):
    role: Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_-]{0,63}$")]
    content: Annotated[Text, BeforeValidator(_joined_text)]
    name: Text | None = None


class Conversation(Fields):
    messages: Annotated[list[Message], Field(min_length=1, fail_fast=True)]
    add_generation_prompt: bool = True
    continue_final_message: bool = False
    chat_template_kwargs: dict[str, Any] = Field(default_factory=dict)

    @field_validator("continue_final_message", mode="before")
    @classmethod
    def _content_is_what_continues(cls, given: Any) -> Any:
        return given == "content" or given
