"""The templates that `--chat-template` knows by llama-server's names."""

import json

from stretto.core.errors import StrettoError


def _template(
    system: str | None,
    user: str,
    assistant: str,
    reply: str | None = None,
    *,
    start: str = "",
    trims: bool = False,
) -> str:
    """Each role's form has `%` for the content. Without one, system text joins the user's.

    A reply opens like the assistant's messages, unless that is given.
    """

    def text(literal: str) -> str:
        return json.dumps(literal, ensure_ascii=False)

    content = "(m.content | trim)" if trims else "m.content"
    forms = {"system": system, "user": user, "assistant": assistant}
    branches = "".join(
        f"{{% if m.role == '{role}' %}}"
        f"{{{{ {f' + {content} + '.join(map(text, form.split('%')))} }}}}{{% endif %}}"
        for role, form in forms.items()
        if form
    )
    opening = text(assistant.partition("%")[0].rstrip(" ") if reply is None else reply)
    return (
        f"{{{{ {text(start)} }}}}{{% for m in messages %}}{branches}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{{{{ {opening} }}}}{{% endif %}}"
    )


def _uniform(
    form: str, reply: str | None = None, *, start: str = "", trims: bool = False, roles: str = ""
) -> str:
    """One form for all, with `@` for the role."""
    names = (roles or "system user assistant").split()
    system, user, assistant = (form.replace("@", name) for name in names)
    return _template(system, user, assistant, reply, start=start, trims=trims)


def _llama2(system: str, between: str = "", *, trims: bool = False) -> str:
    """The system text is inside the first instruction, which the start opens."""
    return _template(system, "% [/INST]", f"%</s>{between}[INST] ", start="[INST] ", trims=trims)


_SYS = "<<SYS>>\n%\n<</SYS>>\n\n"
_BAR = "\uff5c"
_END_OF_SENTENCE = f"<{_BAR}end\u2581of\u2581sentence{_BAR}>"
_HY_USER, _HY_ASSISTANT = f"<{_BAR}hy_User{_BAR}>", f"<{_BAR}hy_Assistant{_BAR}>"
_HY_2, _HY_3 = (f"<{_BAR}hy_place\u2581holder\u2581no\u2581{n}{_BAR}>" for n in (2, 3))
_BAILING = "SYSTEM HUMAN ASSISTANT"
_GRANITE = _uniform("<|start_of_role|>@<|end_of_role|>%<|end_of_text|>\n")
_EXAONE = _template(
    "[|system|]%[|endofturn|]\n", "[|user|]%\n", "[|assistant|]%[|endofturn|]\n", trims=True
)

NAMED_TEMPLATES = {
    "bailing": _uniform("<role>@</role>%", roles=_BAILING),
    "bailing-think": _uniform("<role>@</role>%", "<role>ASSISTANT</role><think>", roles=_BAILING),
    "bailing2": _uniform("<role>@</role>%<|role_end|>", roles=_BAILING),
    "chatglm3": _uniform("<|@|>\n %", "<|assistant|>", start="[gMASK]sop"),
    "chatglm4": _uniform("<|@|>\n%", start="[gMASK]<sop>"),
    "chatml": _uniform("<|im_start|>@\n%<|im_end|>\n"),
    "command-r": _uniform(
        "<|START_OF_TURN_TOKEN|><|@_TOKEN|>%<|END_OF_TURN_TOKEN|>",
        trims=True,
        roles="SYSTEM USER CHATBOT",
    ),
    "deepseek": _template("%", "### Instruction:\n%\n", "### Response:\n%\n<|EOT|>\n"),
    "deepseek-ocr": _uniform("%"),
    "deepseek2": _template("%\n\n", "User: %\n\n", f"Assistant: %{_END_OF_SENTENCE}"),
    "deepseek3": _template(
        "%\n\n", f"<{_BAR}User{_BAR}>%", f"<{_BAR}Assistant{_BAR}>%{_END_OF_SENTENCE}"
    ),
    "exaone-moe": _uniform("<|@|>\n%<|endofturn|>\n", trims=True),
    "exaone3": _EXAONE,
    "exaone4": _EXAONE,
    "falcon3": _uniform("<|@|>\n%\n"),
    "gemma": _template(
        None,
        "<start_of_turn>user\n%<end_of_turn>\n",
        "<start_of_turn>model\n%<end_of_turn>\n",
        trims=True,
    ),
    "gigachat": _template(
        "%<|message_sep|>",
        "user<|role_sep|>%<|message_sep|>available functions<|role_sep|>[]<|message_sep|>",
        "assistant<|role_sep|>%<|message_sep|>",
        start="<s>",
    ),
    "glmedge": _uniform("<|@|>\n%", "<|assistant|>"),
    "gpt-oss": _template(
        "<|start|>system<|message|>%<|end|>",
        "<|start|>user<|message|>%<|end|>",
        "<|start|>assistant<|channel|>final<|message|>%<|end|>",
        "<|start|>assistant",
    ),
    "granite": _GRANITE,
    "granite-4.0": _GRANITE,
    "grok-2": _uniform("@: %<|separator|>\n\n", trims=True, roles="System Human Assistant"),
    "hunyuan-dense": _template(f"%{_HY_3}", f"{_HY_USER}%", f"{_HY_ASSISTANT}%{_HY_2}"),
    "hunyuan-moe": _template(
        "<|startoftext|>%<|extra_4|>", "<|startoftext|>%<|extra_0|>", "%<|eos|>"
    ),
    "hunyuan-ocr": _template(
        f"%{_HY_3}",
        f"%{_HY_USER}",
        f"%{_HY_ASSISTANT}",
        start=f"<{_BAR}hy_begin\u2581of\u2581sentence{_BAR}>",
    ),
    "kimi-k2": _uniform("<|im_@|>@<|im_middle|>%<|im_end|>"),
    "llama2": _llama2("%\n"),
    "llama2-sys": _llama2(_SYS),
    "llama2-sys-bos": _llama2(_SYS, "<s>"),
    "llama2-sys-strip": _llama2(_SYS, trims=True),
    "llama3": _uniform("<|start_header_id|>@<|end_header_id|>\n\n%<|eot_id|>", trims=True),
    "llama4": _uniform("<|header_start|>@<|header_end|>\n\n%<|eot|>", trims=True),
    "megrez": _uniform("<|role_start|>@<|role_end|>%<|turn_end|>"),
    "minicpm": _template("%", "<用户>%<AI>", "%", trims=True),
    "mistral-v1": _template(None, " [INST] % [/INST]", " %</s>"),
    "mistral-v3": _template(None, "[INST] %[/INST]", " %</s>"),
    "mistral-v3-tekken": _template(None, "[INST]%[/INST]", "%</s>"),
    "mistral-v7": _template("[SYSTEM_PROMPT] %[/SYSTEM_PROMPT]", "[INST] %[/INST]", " %</s>"),
    "mistral-v7-tekken": _template("[SYSTEM_PROMPT]%[/SYSTEM_PROMPT]", "[INST]%[/INST]", "%</s>"),
    "monarch": _uniform("<s>@\n%</s>\n"),
    "openchat": _template(
        "%<|end_of_turn|>",
        "GPT4 Correct User: %<|end_of_turn|>",
        "GPT4 Correct Assistant: %<|end_of_turn|>",
    ),
    "orion": _template(None, "Human: %\n\nAssistant: </s>", "%</s>"),
    "pangu-embedded": _uniform("[unused9]@\uff1a%[unused10]", roles="系统 用户 助手"),
    "phi3": _uniform("<|@|>\n%<|end|>\n"),
    "phi4": _uniform("<|im_start|>@<|im_sep|>%<|im_end|>"),
    "rwkv-world": _uniform("@: %\n\n", trims=True, roles="System User Assistant"),
    "seed_oss": _uniform("<seed:bos>@\n%<seed:eos>"),
    "smolvlm": _template(
        "%\n\n",
        "User: %<end_of_utterance>\n",
        "Assistant: %<end_of_utterance>\n",
        start="<|im_start|>",
    ),
    "solar-open": _uniform("<|begin|>@<|content|>%<|end|>", "<|begin|>assistant"),
    "vicuna": _template("%\n\n", "USER: %\n", "ASSISTANT: %</s>\n"),
    "vicuna-orca": _template("SYSTEM: %\n", "USER: %\n", "ASSISTANT: %</s>\n"),
    "yandex": _template(None, " Пользователь: %\n\n", " Ассистент: %\n\n", " Ассистент:[SEP]"),
    "zephyr": _uniform("<|@|>\n%<|endoftext|>\n"),
}


def template_source(given: str) -> str:
    """For a name, or for Jinja source."""
    if given in NAMED_TEMPLATES:
        return NAMED_TEMPLATES[given]
    if "{{" not in given and "{%" not in given:
        raise StrettoError(
            f"--chat-template: {given[:60]!r} is neither Jinja source nor one of these names: "
            + ", ".join(NAMED_TEMPLATES)
        )
    return given
