"""A tool's answer, in the forms that model APIs take."""

from __future__ import annotations

import base64
from typing import Any

from ._decode import decode
from ._notebook import bundle
from ._result import Result


class ToolOutput(str):
    """The text to tell the model. It is a str, so it can be a message's content as it is."""

    images: list[tuple[str, bytes]]
    """The MIME type and bytes of each plot or picture that the text names."""
    is_error: bool
    """The program failed, or the model's call was malformed."""
    result: Result | None
    """The uncut result of a tool that ran code."""
    url: str | None
    """What export_file or expose_port has handed to the user. A file on this machine has a `file:` URL."""

    @property
    def text(self) -> str:
        return str(self)

    def openai(self, tool_call_id: str) -> Any:
        """Returns a message for the Chat Completions API, whose tool messages hold no images."""
        return {"role": "tool", "tool_call_id": tool_call_id, "content": self.text}

    def anthropic(self, tool_use_id: str) -> Any:
        """Returns a tool_result block for the Messages API, with the images."""
        content: list[dict[str, Any]] = [{"type": "text", "text": self.text}]
        for kind, image in self.images:
            source = {"type": "base64", "media_type": kind, "data": base64.b64encode(image).decode()}
            content.append({"type": "image", "source": source})
        return {
            "type": "tool_result",
            "tool_use_id": tool_use_id,
            "content": content,
            "is_error": self.is_error,
        }

    def _repr_mimebundle_(self, include: object = None, exclude: object = None) -> dict[str, str]:
        return bundle([self.text, *self.images])


def tool_output(answer: dict[str, Any]) -> ToolOutput:
    output = ToolOutput(answer["text"])
    output.images = [(i["mime_type"], base64.b64decode(i["data_base64"])) for i in answer["images"]]
    output.is_error = answer["is_error"]
    output.result = decode(Result, answer.get("result"))
    output.url = answer.get("url")
    return output
