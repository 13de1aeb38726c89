CREATE TABLE IF NOT EXISTS agentloop_conversations (
    id INTEGER PRIMARY KEY AUTOINCREMENT,
    key TEXT NOT NULL UNIQUE,
    header TEXT NOT NULL,
    size BIGINT NOT NULL DEFAULT 0,
    leaf_id TEXT,
    last_number BIGINT NOT NULL DEFAULT 0,
    holder BIGINT,
    ticket BIGINT NOT NULL
);

CREATE TABLE IF NOT EXISTS agentloop_entries (
    conversation BIGINT NOT NULL REFERENCES agentloop_conversations (id) ON DELETE CASCADE,
    start BIGINT NOT NULL,
    id TEXT NOT NULL,
    parent_id TEXT,
    kind TEXT,
    plain BOOLEAN NOT NULL,
    line TEXT NOT NULL,
    PRIMARY KEY (conversation, start),
    UNIQUE (id, conversation)
);

CREATE INDEX IF NOT EXISTS agentloop_entries_kind ON agentloop_entries (kind, conversation, start)
    WHERE kind IS NOT NULL;

CREATE TABLE IF NOT EXISTS agentloop_schema (version INTEGER PRIMARY KEY);

INSERT INTO agentloop_schema SELECT 1 WHERE NOT EXISTS (SELECT 1 FROM agentloop_schema);

CREATE TRIGGER IF NOT EXISTS agentloop_delete_entries AFTER DELETE ON agentloop_conversations
BEGIN DELETE FROM agentloop_entries WHERE conversation = old.id; END;

INSERT INTO agentloop_conversations (key, header, size, leaf_id, last_number, holder, ticket) VALUES ('first', '{"type":"session","version":3,"id":"51368895-5fcd-463c-841f-8e8cb0fcd2aa","timestamp":"2027-01-05T16:52:11.369Z","cwd":"/"}', 2780, 'g', 0, NULL, 6727680892968010430);

INSERT INTO agentloop_entries VALUES (1, 0, 'a', NULL, NULL, TRUE, '{"type":"message","id":"a","parentId":null,"timestamp":"2027-01-05T16:52:11.370Z","message":{"role":"user","content":[{"type":"text","text":"nul \u0000   🙂","extra":{"acme":{"odd":[1,null,"\u0000"]}}},{"type":"image","data":"AAAA","mimeType":"image/png","extra":{"acme":{"odd":[1,null,"\u0000"]}}}],"extra":{"acme":{"odd":[1,null,"\u0000"]}},"timestamp":1799167931370}}');

INSERT INTO agentloop_entries VALUES (1, 375, 'b', 'a', NULL, TRUE, '{"type":"message","id":"b","parentId":"a","timestamp":"2027-01-05T16:52:11.370Z","message":{"role":"assistant","content":[{"type":"thinking","thinking":"Hm","thinkingSignature":"sig","redacted":true,"extra":{"acme":{"odd":[1,null,"\u0000"]}}},{"type":"text","text":"So"},{"type":"toolCall","id":"c1","name":"read","arguments":{"path":"x"},"malformedArguments":"{","extra":{"acme":{"odd":[1,null,"\u0000"]}}}],"opaqueBlocks":[{"index":0,"format":"acme","data":{"n":1}},{"index":2,"format":"acme","data":{}},{"index":5,"format":"acme","data":{"n":3}}],"extra":{"acme":{"odd":[1,null,"\u0000"]}},"api":"agentloop","provider":"p","model":"m","usage":{"input":1,"output":2,"cacheRead":3,"cacheWrite":4,"totalTokens":10,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"stopReason":"stop","paused":true,"errorMessage":"E","originalErrorMessage":"was","errorStatus":500,"retryAfter":1.5,"shouldRetry":false,"windowFull":true,"responseModel":"m-2027","timestamp":1799167931370},"contextTokens":10,"contextWindow":20}');

INSERT INTO agentloop_entries VALUES (1, 1405, 'c', 'b', NULL, TRUE, '{"type":"message","id":"c","parentId":"b","timestamp":"2027-01-05T16:52:11.370Z","message":{"role":"toolResult","content":[{"type":"text","text":"long"}],"opaqueBlocks":[{"index":1,"format":"acme","data":{}}],"extra":{"acme":{"odd":[1,null,"\u0000"]}},"toolCallId":"c1","toolName":"read","isError":true,"timestamp":1799167931370}}');

INSERT INTO agentloop_entries VALUES (1, 1736, 'd', 'c', NULL, FALSE, '{"type":"context_edit","id":"d","parentId":"c","timestamp":"2027-01-05T16:52:11.370Z","targetId":"c","replacement":{"content":[{"type":"text","text":"short"}],"opaqueBlocks":[{"index":0,"format":"acme","data":{}}]}}');

INSERT INTO agentloop_entries VALUES (1, 1952, 'e', 'd', 'agentloop.window', FALSE, '{"type":"custom","id":"e","parentId":"d","timestamp":"2027-01-05T16:52:11.370Z","customType":"agentloop.window","data":{"provider":"p","model":"m","declared":9000,"window":3000,"stated":true}}');

INSERT INTO agentloop_entries VALUES (1, 2145, 'f', 'e', 'agentloop.shape', FALSE, '{"type":"custom","id":"f","parentId":"e","timestamp":"2027-01-05T16:52:11.370Z","customType":"agentloop.shape","data":{"changes":["x"]},"usage":{"input":5,"output":0,"cacheRead":0,"cacheWrite":0,"totalTokens":5,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}}}');

INSERT INTO agentloop_entries VALUES (1, 2427, 'g', 'f', NULL, FALSE, '{"type":"compaction","id":"g","parentId":"f","timestamp":"2027-01-05T16:52:11.370Z","summary":"Summary.","firstKeptEntryId":"a","tokensBefore":9,"tokensAfter":3,"usage":{"input":7,"output":1,"cacheRead":0,"cacheWrite":0,"totalTokens":8,"cost":{"input":0,"output":0,"cacheRead":0,"cacheWrite":0,"total":0}},"details":{"agentloop":{"reason":"overflow"}}}');
