"""LangGraph and LangChain: their decoder, and the adapter that serves a graph.

At start-up, `nodes` copies the graph with a stand-in for each node. A run then takes these steps:

1. `checkpointers` gives the graph the thread's branch, and `progress` reads how far it has come.
2. `opening` decides whether it resumes or starts anew, and makes its input.
3. `driver` runs it. Its nodes, `tools` and `callbacks` report to `graph_run`, which feeds the decoder and
   commits each superstep before the graph goes on.
4. `driver` settles the end: `questions` for a pause, and `guardrails` for a refusal.

All that is private to the frameworks is in `internals`.
"""
