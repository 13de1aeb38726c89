"""The session actor, in the order that a prompt meets its parts.

| File            | Job                                                   |
|-----------------|-------------------------------------------------------|
| `actor.py`      | Takes the caller's commands, one at a time            |
| `mailbox.py`    | Sorts what arrives meanwhile, and tells subscribers   |
| `prompt.py`     | Takes a prompt from turn to turn                      |
| `attempts.py`   | Makes one request, and records its reply              |
| `recovering.py` | Carries out what the recovery machine decides         |
| `compacting.py` | Orders a compaction, and records it                   |
| `tools.py`      | Runs a reply's calls                                  |
| `history.py`    | Owns the record and the context                       |
| `models.py`     | Owns what is known of each model, and who answers     |
"""
