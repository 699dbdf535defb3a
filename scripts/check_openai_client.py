"""Drives a running `ettin serve` of SmolLM2-360M-Instruct with the `openai` client.

Usage: check_openai_client.py BASE_URL
"""

import sys

import openai
from openai.types.chat import ChatCompletionMessageParam

MODEL = "any"


def ask(text: str) -> list[ChatCompletionMessageParam]:
    return [{"role": "user", "content": text}]


def check_chat(client: openai.OpenAI) -> None:
    messages = ask("What is the capital of France?")
    reply = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=100_000)
    text = reply.choices[0].message.content
    assert text and "Paris" in text and "<|" not in text, reply
    assert reply.choices[0].finish_reason == "stop", reply

    with client.chat.completions.stream(
        model=MODEL, messages=messages, temperature=0, stream_options={"include_usage": True}
    ) as stream:
        streamed = stream.get_final_completion()
    assert streamed.choices[0].message.content == text, streamed
    assert streamed.usage and reply.usage and streamed.usage.total_tokens == reply.usage.total_tokens
    details = streamed.usage.prompt_tokens_details
    assert details and details.cached_tokens == reply.usage.prompt_tokens - 1, streamed

    stopped = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, stop=["aris"])
    assert stopped.choices[0].message.content == text[: text.index("aris")], stopped

    messages += [{"role": "assistant", "content": text}, *ask("And of Japan?")]
    follow_up = client.chat.completions.create(model=MODEL, messages=messages, temperature=0, max_tokens=16)
    assert "Tokyo" in (follow_up.choices[0].message.content or ""), follow_up


def check_completions(client: openai.OpenAI) -> None:
    prompt = "Monday, Tuesday, Wednesday,"
    reply = client.completions.create(model=MODEL, prompt=prompt, temperature=0, max_tokens=4)
    assert reply.choices[0].text.startswith(" Thursday, Friday"), reply
    assert reply.choices[0].finish_reason == "length", reply
    chunks = client.completions.create(model=MODEL, prompt=prompt, temperature=0, max_tokens=4, stream=True)
    assert "".join(chunk.choices[0].text for chunk in chunks) == reply.choices[0].text


def check_seeds(client: openai.OpenAI) -> None:
    def story(seed: int) -> str | None:
        messages = ask("Invent a strange sentence.")
        reply = client.chat.completions.create(
            model=MODEL, messages=messages, temperature=1.5, seed=seed, max_tokens=16
        )
        return reply.choices[0].message.content

    first, other, again = story(1), story(2), story(1)
    assert first == again != other, (first, other, again)


def check_refusal(client: openai.OpenAI) -> None:
    try:
        client.chat.completions.create(model=MODEL, messages=ask("word " * 20_000), stream=True)
    except openai.BadRequestError as error:
        message = error.message
    else:
        message = "a prompt longer than the context was accepted"
    assert "exceeds the available context size" in message, message


def main() -> None:
    client = openai.OpenAI(base_url=sys.argv[1], api_key="unused", max_retries=0)
    assert len(client.models.list().data) == 1
    check_chat(client)
    check_completions(client)
    check_seeds(client)
    check_refusal(client)


if __name__ == "__main__":
    main()
