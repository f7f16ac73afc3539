"""A2A through the SDK's own routes, with tasks served from our store.

The A2A compatibility kit reports some of these as failures.

- Every answer is a task, never a bare message: every run is stored, and can be followed and cancelled. The
  specification allows it.
- The card also has 0.3's `url`, `preferredTransport`, `protocolVersion` and `additionalInterfaces`: 0.3
  clients need them.
- Our metadata keys, such as `response_id`, are in snake case: metadata is free-form, and they match the
  canonical events and ADK's keys.
- REST answers have the type `application/a2a+json`: it is what the A2A SDK sends. The kit expects
  `application/json`.
- A task is never `rejected` or `auth-required`: an `AgentError` fails the task with its message, and an
  interrupt asks for anything else.
- A `messageId` cannot be used twice in a context: a retry must not run the model again. The kit reuses one,
  and so skips its tests of history.
- The card's input modes are not enforced: the agent decides what it can use.
- No push notifications: they would let a request choose an address for the server to call.
- No gRPC, and no extended card.
"""
