"""Runs one target under atheris: `python -m fuzz.engine TARGET FOLDER [LIBFUZZER_OPTION...]`."""

import sys
from pathlib import Path

import atheris

# Only modules that are imported here report their coverage, and the readers are otherwise imported late.
with atheris.instrument_imports(include=["postroad", "pydifact", "email"], enable_loader_override=False):
    from fuzz.catalogue import TARGETS
    from postroad.formats import csv_reader, edifact_reader, excel_reader, xml_reader  # noqa: F401

LIMITS = ["-timeout=20", "-rss_limit_mb=1024", "-max_len=8192"]

name, folder, *options = sys.argv[1:]
target, corpus, words = TARGETS[name], Path(folder, "corpus"), Path(folder, "words")
corpus.mkdir(parents=True, exist_ok=True)
for number, seed in enumerate(target.seeds()):
    (corpus / f"seed-{number}").write_bytes(seed)
escaped = ("".join(f"\\x{byte:02x}" for byte in word.encode()) for word in target.words.split())
words.write_text("".join(f'"{word}"\n' for word in escaped))

files = [f"-dict={words}", f"-artifact_prefix={folder}/", str(corpus)]
with target.context():
    atheris.Setup([sys.argv[0], *LIMITS, "-print_final_stats=1", *options, *files], target.read)
    atheris.Fuzz()
