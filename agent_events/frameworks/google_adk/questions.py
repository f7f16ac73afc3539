"""The calls by which ADK itself asks the user, as interrupts, and the replies that it expects."""

from typing import Any

from google.genai import types

from agent_events.events import Answer, Approval, Interrupt
from agent_events.frameworks.shared.decoder import approval_request, as_json

_CONFIRMATION, _INPUT, _CREDENTIAL = "adk_request_confirmation", "adk_request_input", "adk_request_credential"
_DEFAULT_HINT = "Please approve or reject the tool call"


def is_question(call: Any) -> bool:
    return call.name in (_CONFIRMATION, _INPUT, _CREDENTIAL)


def call_asked_about(question: Any) -> str | None:
    """Returns the id of the model's call that waits for the answer, if any does."""
    arguments = question.args or {}
    call_id: str | None = arguments.get("originalFunctionCall", {}).get("id")
    return call_id or arguments.get("functionCallId")


def interrupt_id(event: Any, question: Any) -> str:
    """A node may ask under the same id each time, and an old answer must not fit a new question."""
    return f"{event.id}:{question.id}" if question.name != _CONFIRMATION else str(question.id)


def as_interrupt(event: Any, question: Any) -> Interrupt:
    arguments, own_id = as_json(question.args or {}), interrupt_id(event, question)
    if question.name == _CREDENTIAL:
        # The rest of the configuration holds the application's own secrets.
        config = arguments["authConfig"]
        url = config.get("exchangedAuthCredential", {}).get("oauth2", {}).get("authUri")
        return Interrupt(
            interrupt_id=own_id,
            reason="auth_required",
            message="A tool needs you to sign in.",
            call_id=None if (call_id := call_asked_about(question)) == question.id else call_id,
            payload={"scheme": config["authScheme"].get("type"), "url": url},
        )
    if question.name == _CONFIRMATION:
        call, asked = arguments["originalFunctionCall"], arguments["toolConfirmation"]
        return approval_request(
            call["id"],
            call["name"],
            call.get("args", {}),
            interrupt_id=own_id,
            message=_own_words(asked.get("hint")),
            payload=asked.get("payload"),
        )
    if _is_confirmation(question):  # of a workflow's node
        asked = arguments["payload"]
        return approval_request(
            None,
            asked["tool_name"],
            asked["args"],
            interrupt_id=own_id,
            message=_own_words(arguments.get("message")),
            payload=asked.get("confirmation_payload"),
        )
    return Interrupt(
        interrupt_id=own_id,
        reason="input_required",
        message=arguments.get("message"),
        payload=arguments.get("payload"),
        response_schema=arguments.get("response_schema") or arguments.get("responseSchema"),
    )


def as_reply(question: Any, answer: Answer) -> types.Part:
    payload = answer.payload
    fields = payload if isinstance(payload, dict) else {"result": payload}
    if _is_confirmation(question):
        fields = {"confirmed": approval_of(answer).is_given, "payload": fields.get("payload")}
    elif question.name == _CREDENTIAL and isinstance(payload, str):
        fields = _credential(question.args["authConfig"]["authScheme"], payload)
    response = types.FunctionResponse(id=question.id, name=question.name, response=fields)
    return types.Part(function_response=response)


def approval_of(answer: Answer) -> Approval:
    """Also reads ADK's own form, `{"confirmed": true}`."""
    if isinstance(answer.payload, dict) and "confirmed" in answer.payload:
        return answer.model_copy(update={"payload": answer.payload["confirmed"]}).approval
    return answer.approval


def _credential(scheme: dict[str, Any], text: str) -> dict[str, Any]:
    """Reads a key, a bearer token, or the address to which an OAuth server sent the user back."""
    match scheme.get("type"):
        case "apiKey":
            return {"authType": "apiKey", "apiKey": text}
        case "http":
            return {"authType": "http", "http": {"scheme": "bearer", "credentials": {"token": text}}}
        case kind:
            return {"authType": kind, "oauth2": {"authResponseUri": text}}


def _is_confirmation(question: Any) -> bool:
    match question.args:
        case {"payload": {"tool_name": _, "args": _}, "response_schema": {"title": "ToolConfirmation"}}:
            return True
    return bool(question.name == _CONFIRMATION)


def _own_words(hint: str | None) -> str | None:
    return None if (hint or "").startswith(_DEFAULT_HINT) else hint
