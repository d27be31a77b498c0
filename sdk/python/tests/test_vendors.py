"""The vendors' own packages, against a scripted endpoint."""

import base64
import json
from collections.abc import Iterator

import anthropic
import jsonschema
import openai
import pytest
import scripted
from google import genai
from google.genai import interactions
from openai.types.chat import ChatCompletionMessageParam, ChatCompletionToolParam
from openai.types.responses import FunctionToolParam, ResponseInputItemParam
from pydantic import TypeAdapter
from support import PNG

from mitten import AsyncClient, arun_agent, run_agent

FORMATS = ["openai", "responses", "anthropic", "gemini", "interactions"]
TYPES = {
    "openai": (ChatCompletionToolParam, ChatCompletionMessageParam),
    "responses": (FunctionToolParam, ResponseInputItemParam),
    "anthropic": (anthropic.types.ToolParam, anthropic.types.MessageParam),
    "gemini": (genai.types.Tool, genai.types.Content),
    "interactions": (
        interactions.Function,
        interactions.UserInputStep
        | interactions.ThoughtStep
        | interactions.FunctionCallStep
        | interactions.FunctionResultStep
        | interactions.ModelOutputStep,
    ),
}


def model_for(format, url, asynchronous=False):
    if format in ("gemini", "interactions"):
        client = genai.Client(
            api_key="none", vertexai=False, http_options={"base_url": url}
        )

        def ask(messages, tools):
            # Naming the client here keeps it open.
            api = client.aio if asynchronous else client
            if format == "gemini":
                return api.models.generate_content(
                    model="scripted", contents=messages, config={"tools": tools}
                )
            return api.interactions.create(
                model="scripted", input=messages, tools=tools, store=False
            )

        return ask
    if format == "anthropic":
        kind = anthropic.AsyncAnthropic if asynchronous else anthropic.Anthropic
        create = kind(api_key="none", base_url=url).messages.create
        return lambda m, t: create(model="scripted", max_tokens=99, messages=m, tools=t)
    kind = openai.AsyncOpenAI if asynchronous else openai.OpenAI
    client = kind(api_key="none", base_url=url)
    if format == "responses":
        return lambda m, t: client.responses.create(model="scripted", input=m, tools=t)
    return lambda m, t: client.chat.completions.create(
        model="scripted", messages=m, tools=t
    )


def drained(value):
    """pydantic checks an Iterable only as it is read."""
    if isinstance(value, dict):
        return {key: drained(item) for key, item in value.items()}
    if isinstance(value, list | Iterator):
        return [drained(item) for item in value]
    return value


def validate(kind, values):
    adapter = TypeAdapter(kind)
    for value in values:
        checked = drained(adapter.validate_python(value))
        # Gemini's models refuse an unknown key, and the others' types drop it.
        assert checked == value or isinstance(checked, kind)


@pytest.mark.parametrize("format", FORMATS)
def test_a_tool_loop(format, painter, workspace, endpoint):
    session = painter
    endpoint.script = [
        [
            ("fs_write_file", {"path": "a.txt", "content": "héllo <b>"}),
            ("system_shell", {"command": "wc -c < a.txt"}),
        ],
        [
            ("fs_read_file", {"path": "a.txt"}),
            ("fs_read_file", {"path": "../elsewhere"}),
            ("fs_raed_file", {}),
            ("fs_list_dir", {"depth": None, "pth": "."}),
            ("fs_delete", {"path": "a.txt"}),
            ("system_shell", {"command": "sleep 60", "timeout_seconds": 0.1}),
        ],
        [("paint_dot", {}), ("process_list", {})],
        "All done.",
    ]
    run = run_agent(session, model_for(format, endpoint.url), "Go.", format=format)

    assert (run.text, run.turns, run.finished) == ("All done.", 4, True)
    assert (workspace / "a.txt").read_text() == "héllo <b>"
    assert run.results[1].output["stdout"].strip() == "10"
    codes = [result.error.code for result in run.results if result.error]
    assert codes == [
        "denied",
        "unknown_tool",
        "invalid_arguments",
        "approval_required",
        "timeout",
    ]

    tool_type, message_type = TYPES[format]
    validate(tool_type, session.tools(format))
    validate(message_type, run.messages)
    assert session.repair_history(run.messages, format) == run.messages
    sent = json.dumps(endpoint.requests[-1])
    assert "did you mean fs_read_file" in sent and "old_str" in sent
    assert PNG in sent.replace("-", "+").replace("_", "/")
    assert "c2lnbmVk" in sent or format in ("openai", "responses")


@pytest.mark.parametrize("format", FORMATS)
async def test_an_async_loop_stops_at_its_limit(format, workspace, endpoint):
    endpoint.script = [[("system_shell", {"command": "echo x >> count"})]] * 3
    model = model_for(format, endpoint.url, asynchronous=True)
    async with AsyncClient.local(workspace) as client, client.session() as session:
        run = await arun_agent(
            session, model, "Go.", format=format, max_turns=2, only=["system:*"]
        )
    assert (run.turns, run.finished) == (2, False)
    assert (workspace / "count").read_text() == "x\nx\n"
    assert "fs_read_file" not in json.dumps(endpoint.requests[0]["tools"])


@pytest.mark.parametrize("format", FORMATS)
def test_every_form_of_a_reply(format, session, endpoint):
    endpoint.script = [[("system_shell", {"command": "echo $((6 * 7))"})]]
    reply = model_for(format, endpoint.url)("Go." if format in FORMATS[3:] else [], [])
    message = {
        "openai": lambda: reply.choices[0].message,
        "responses": lambda: reply.output,
        "anthropic": lambda: reply.content,
        "gemini": lambda: reply.candidates[0].content,
        "interactions": lambda: reply.steps,
    }[format]()
    for form in (
        reply,
        message,
        reply.model_dump(),
        reply.model_dump_json(by_alias=True),
    ):
        answers = session.dispatch(form)
        assert answers.format == format
        assert len(answers) == 1 and "42" in json.dumps(answers)
        validate(TYPES[format][1], answers)


@pytest.mark.parametrize("format", FORMATS)
def test_an_interrupted_history_is_repaired(format, session, endpoint):
    endpoint.script = [[("process_list", {})], "Sorry."]
    model = model_for(format, endpoint.url)
    dangling = run_agent(session, model, "Go.", format=format, max_turns=1).messages[
        :-1
    ]
    run = run_agent(session, model, dangling, format=format)
    assert run.text == "Sorry."
    assert "its result is lost" in json.dumps(endpoint.requests[-1])
    validate(TYPES[format][1], run.messages)


def test_bad_json_does_not_run_as_no_arguments(session):
    calls = [("a", "fs_list_dir", '{"path": "su'), ("b", "fs_list_dir", "{}")]
    bad, good = session.dispatch(scripted.chat(None, calls)).results
    assert good.ok and "cut off" in bad.error.message


@pytest.mark.parametrize("reason", ["refusal", "schema_enforcement_failed", "tool_use"])
def test_only_a_complete_reply_runs(reason, session, workspace):
    arguments = {"path": "made", "content": ""}
    use = {"type": "tool_use", "id": "a", "name": "fs_write_file", "input": arguments}
    reply = {"type": "message", "stop_reason": reason, "content": [use]}
    (result,) = session.dispatch(reply).results
    assert result.ok == (workspace / "made").exists() == (reason == "tool_use")


@pytest.mark.parametrize("reason", ["pause_turn", "compaction"])
def test_a_paused_turn_is_not_the_end(reason, session):
    replies = [
        {"type": "message", "stop_reason": r, "content": [{"type": "text", "text": r}]}
        for r in (reason, "end_turn")
    ]
    run = run_agent(session, lambda *_: replies.pop(0), "Go.", format="anthropic")
    assert (run.text, run.turns, run.finished) == ("end_turn", 2, True)


def test_schemas_are_sound(session):
    for tool in session.tools("anthropic"):
        jsonschema.Draft202012Validator.check_schema(tool["input_schema"])


def test_gemini_reads_the_image_as_its_bytes(painter):
    call = ("a", "paint_dot", {})
    (message,) = painter.dispatch(scripted.gemini(None, [call]))
    response = genai.types.Content.model_validate(message).parts[0].function_response
    assert response.parts[0].inline_data.data == base64.b64decode(PNG)


def test_interactions_reads_the_image_and_the_error(painter):
    calls = [("a", "paint_dot", {}), ("b", "fs_read_file", {"path": "missing"})]
    drawn, failed = map(
        interactions.FunctionResultStep.model_validate,
        painter.dispatch(scripted.interactions(None, calls)),
    )
    assert drawn.result[1] == interactions.ImageContent(data=PNG, mime_type="image/png")
    assert (drawn.call_id, drawn.name, drawn.is_error) == ("a", "paint_dot", False)
    assert failed.is_error and "not_found" in failed.result[0].text
    assert not drawn.model_extra and not failed.model_extra
