"""A session's recovery for any client, behind one base URL.

    server ──> exchange ──> attempt ──> upstream        one request, until it is answered or given up
                 │  │          └──> delivery ──> splicing   what the client is sent, and when
                 │  └──> compaction ──> memory             summaries, kept by the prefix that they replace
                 └──> failures                             what cannot be mended, in the client's format

The decisions are made in `actors`, and the formats are read and written in `agentloop.wire`.
"""
