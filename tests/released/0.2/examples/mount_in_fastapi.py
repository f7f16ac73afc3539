"""Mounts the server in a FastAPI app, with that app's own users as owners."""

from uuid import uuid4

from fastapi import FastAPI
from fastapi.testclient import TestClient
from replayed_model import QUESTION, serve

from agent_events.server import App, Upstream

USERS_BY_KEY = {"Bearer example-key": "user-1"}

agent = App(
    Upstream(serve(), model="any"),
    "sessions.db",
    authenticate=lambda request: USERS_BY_KEY.get(request.headers.get("authorization")),
)
app = FastAPI(lifespan=agent.lifespan)
app.mount("/agent", agent)

# In production, `uvicorn mount_in_fastapi:app` takes the place of this client.
if __name__ == "__main__":
    with TestClient(app, "http://localhost", headers={"authorization": "Bearer example-key"}) as client:
        question = {"id": "m1", "role": "user", "content": QUESTION}
        run = {"threadId": "mounted", "runId": str(uuid4()), "messages": [question]}
        client.post("/agent/ag-ui", json=run).raise_for_status()
        for message in client.get("/agent/ag-ui/threads/mounted/messages").json()["messages"]:
            print(f"{message['role']:>9}: {message['content']}")
