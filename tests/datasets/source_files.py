"""Writers of small sources in the unpacked layout."""

import csv
import json


def write_source_index(directory, rows):
    """Write the `index.tsv` of a source, from rows that all have the same keys."""
    directory.mkdir(exist_ok=True)
    with (directory / "index.tsv").open("w", newline="") as file:
        writer = csv.DictWriter(file, ["repository", *rows[0]], restval="owner/name", delimiter="\t")
        writer.writeheader()
        writer.writerows(rows)


def write_calls(sources_directory, speaker_pairs, turns, *, agent_delay_ms=0):
    """Write "harper-valley", in which every call uses the files `agent` and `caller`, and the same `turns`.

    Each turn is a role, an offset in ms, a duration in ms and a transcript. The audio is not written.
    """
    directory = sources_directory / "harper-valley"
    rows = [
        {
            "agent_blob": "agent",
            "agent_speaker": agent,
            "agent_delay_ms": agent_delay_ms,
            "caller_blob": "caller",
            "caller_speaker": caller,
            "caller_delay_ms": 0,
            "turns_blob": "turns",
        }
        for agent, caller in speaker_pairs
    ]
    write_source_index(directory, rows)
    keys = ("speaker_role", "offset_ms", "duration_ms", "human_transcript")
    (directory / "turns").write_text(json.dumps([dict(zip(keys, turn, strict=True)) for turn in turns]))
    return directory
