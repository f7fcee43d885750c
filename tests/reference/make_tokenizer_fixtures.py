"""Writes tests/fixtures/tokenizers.json: tiny tokenizers in many settings, and what AutoTokenizer does with them.

    python tests/reference/make_tokenizer_fixtures.py    # needs transformers

A case's folder has the files of its base and its own. Where both have a file, the case's is a JSON merge patch.
"""

import json
import tempfile
from pathlib import Path

from tokenizers import Tokenizer, models, pre_tokenizers, trainers
from transformers import AutoTokenizer
from transformers.models.qwen3_5.tokenization_qwen3_5 import PRETOKENIZE_REGEX

FILE = Path(__file__).resolve().parent.parent / "fixtures" / "tokenizers.json"
CORPUS = ["the cat and the hat sat in the thin rain", "It's 12 or 123 in the café.\n", "that  is   the    end"] * 2
TEXTS = ["", " the  cat", "the hat<s>the </s> end", "<s>It's 123\n", "a▁t 猫猫 cafe\u0301", "in <x> <pad><y>at"]
TEXTS += ["<x>\n the end</s> \nthe\tcat", "at--the,$in  \nत\u093f at "]

PREPEND = {"type": "Prepend", "prepend": "▁"}
REPLACE = {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}
BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": False}
BEHAVIORS = ["Isolated", "Removed", "MergedWithPrevious", "MergedWithNext", "Contiguous"]
DECODERS = [
    {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
    {"type": "ByteFallback"},
    {"type": "Fuse"},
    {"type": "Strip", "content": " ", "start": 1, "stop": 0},
]


def token(content, **flags):
    off = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"content": content, "special": True} | off | flags


def added(**flags):
    return [token(content, id=i, **flags) for i, content in enumerate(["<unk>", "<s>", "</s>"])]


def train(pre_tokenizer, corpus, **options):
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizer
    tokenizer.train_from_iterator(corpus, trainers.BpeTrainer(show_progress=False, **options))
    model = json.loads(tokenizer.to_str())["model"]
    return model["vocab"], [" ".join(merge) for merge in model["merges"]]


def showing_words():
    """A byte-level tokenizer with merges for all of TEXTS, so that its ids change wherever a text is cut."""
    whole = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    vocab, merges = train(whole, TEXTS, special_tokens=["<unk>", "<s>", "</s>"])
    model = {"type": "BPE", "vocab": vocab, "merges": merges}
    return {"added_tokens": added(), "decoder": BYTE_LEVEL, "model": model}


def bases(corpus=CORPUS, size=300):
    """A tokenizer.json laid out as Llama 2's, a vocab.json with merges.txt, and one that shows its words."""
    reserved = ["<unk>", "<s>", "</s>"] + [f"<0x{byte:02X}>" for byte in range(256)]
    vocab, merges = train(pre_tokenizers.Metaspace(), corpus, vocab_size=size, special_tokens=reserved)
    vocab["▁▁"] = len(vocab)
    model = {"type": "BPE", "unk_token": "<unk>", "fuse_unk": True, "byte_fallback": True}
    single = [{"SpecialToken": {"id": "<s>", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]
    bos = {"<s>": {"id": "<s>", "ids": [1], "tokens": ["<s>"]}}
    blanks = {
        "added_tokens": added(),
        "normalizer": {"type": "Sequence", "normalizers": [PREPEND, REPLACE]},
        "post_processor": {"type": "TemplateProcessing", "single": single, "pair": single, "special_tokens": bos},
        "decoder": {"type": "Sequence", "decoders": DECODERS},
        "model": model | {"vocab": vocab, "merges": merges + ["▁ ▁"]},
    }
    vocab, merges = train(
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        corpus,
        vocab_size=size,
        special_tokens=["<s>", "<pad>", "</s>", "<|endoftext|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    return {
        "blanks": {"tokenizer.json": blanks, "config.json": {"model_type": "llama"}},
        "bytes": {"vocab.json": vocab, "merges.txt": "\n".join(["#version: 0.2", *merges, ""])},
        "words": {"tokenizer.json": showing_words(), "config.json": {"model_type": "granite"}},
    }


def cases(files):
    def blanks(**patch):
        config = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "</s>"}
        return "blanks", {"tokenizer.json": patch, "tokenizer_config.json": config}

    def metaspace(**settings):
        return {"type": "Metaspace", "replacement": "▁"} | settings

    def llama(model_type="llama", **settings):
        config = {"tokenizer_class": "LlamaTokenizer", "eos_token": "</s>", "add_bos_token": True} | settings
        return "blanks", {"tokenizer_config.json": config, "config.json": {"model_type": model_type}}

    def byte_level(model_type, config, **more):
        named = {f"{name}.json": content for name, content in more.items()}
        return "bytes", {"config.json": {"model_type": model_type}, "tokenizer_config.json": config} | named

    def split(behavior, invert=False, **pattern):
        return {"type": "Split", "pattern": pattern, "behavior": behavior, "invert": invert}

    def words(*steps):
        patch = {"pre_tokenizer": {"type": "Sequence", "pretokenizers": [*steps, BYTE_LEVEL]}}
        config = {"tokenizer_class": "GPT2Tokenizer", "eos_token": "</s>"}
        return "words", {"tokenizer.json": patch, "tokenizer_config.json": config}

    model, count = files["blanks"]["tokenizer.json"]["model"], len(files["bytes"]["vocab.json"])
    across = {"vocab": {"e▁": len(model["vocab"])}, "merges": ["e ▁"] + model["merges"]}
    no_bytes = {"byte_fallback": False}
    opt_end = {"__type": "AddedToken", "content": "</s>", "normalized": True}
    decoder = {count + 1: token("<y>", special=False), count: token("<x>", lstrip=True)}
    size = len(model["vocab"])
    gemma = {
        "normalizer": REPLACE | {"normalizers": None},
        "pre_tokenizer": split("MergedWithPrevious", String=" "),
        "decoder": {"decoders": DECODERS[:3]},
        "model": across | {"vocab": {"e▁": size, "<pad>": size + 1, "<eos>": size + 2, "<0x09>": None, "\t": 12}},
    }
    phi3 = {"added_tokens": added(rstrip=True) + [token("<x>", id=size, rstrip=True)], "post_processor": None}
    splits = {
        f"Split, {behavior}{', inverted' * invert}": words(split(behavior, invert, Regex="[ t-]|(?=c)|e*(?=n)"))
        for behavior in BEHAVIORS
        for invert in [False, True]
    }
    return splits | {
        "anchors": words(split("Removed", Regex=r"\s+$|^.")),
        "Split at a string": words(split("MergedWithNext", String="$i")),
        "Punctuation": words(
            {"type": "Punctuation", "behavior": "Contiguous"}, {"type": "Digits", "individual_digits": True}
        ),
        "Gemma": ("blanks", {"tokenizer.json": gemma, "config.json": {"model_type": "gemma3_text"}}),
        "Phi-3": ("blanks", llama("phi3", legacy=False)[1] | {"tokenizer.json": phi3}),
        "Qwen3.5": words(split("Isolated", Regex=PRETOKENIZE_REGEX)),
        "Prepend and Replace": blanks(),
        "Replace alone": blanks(normalizer=REPLACE),
        "normalized added tokens": blanks(added_tokens=added(normalized=True)),
        "a merge across words": blanks(model=across),
        "fused unknowns": blanks(model=no_bytes),
        "single unknowns": blanks(model=no_bytes | {"fuse_unk": False}),
        "Metaspace first": blanks(normalizer=None, pre_tokenizer=metaspace(prepend_scheme="first", split=False)),
        "Metaspace never": blanks(normalizer=None, pre_tokenizer=metaspace(prepend_scheme="never", split=False)),
        "Metaspace that splits": blanks(
            normalizer=None, pre_tokenizer=metaspace(add_prefix_space=True), decoder=metaspace(), model=no_bytes
        ),
        "Llama": llama(),
        "Llama, legacy": llama(legacy=True, pad_token="<pad>"),
        "Llama without a prefix": llama(add_prefix_space=False, add_bos_token=False),
        "Mistral": llama("mistral", legacy=False),
        "GPT-2": byte_level("gpt2", {}),
        "GPT-2 with added_tokens.json": byte_level(
            "gpt2", {"add_prefix_space": True}, added_tokens={"<y>": count, "<x>": count + 1}
        ),
        "OPT": byte_level(
            "opt",
            {"add_bos_token": True, "bos_token": opt_end, "eos_token": opt_end},
            special_tokens_map={"pad_token": {"content": "<pad>"}, "unk_token": "</s>"},
        ),
        "Qwen2": byte_level("qwen2", {"added_tokens_decoder": decoder, "additional_special_tokens": ["<s>"]}),
    }


def patched(base, patch):
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    merged = base | {key: patched(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def write_folder(folder, base, files):
    for name, content in patched(base, files).items():
        Path(folder, name).write_text(content if isinstance(content, str) else json.dumps(content))


def main():
    files, results = bases(), []
    for name, (base, own) in cases(files).items():
        with tempfile.TemporaryDirectory() as folder:
            write_folder(folder, files[base], own)
            tokenizer = AutoTokenizer.from_pretrained(folder)
        plain = [tokenizer.encode(text, add_special_tokens=False) for text in TEXTS]
        expected = {"ids": tokenizer(TEXTS).input_ids, "decoded": [tokenizer.decode(ids) for ids in plain]}
        results.append({"name": name, "base": base, "files": own, "eos": tokenizer.eos_token_id} | expected)

    def line(value):
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    lines = ",\n".join(map(line, results))
    FILE.write_text(f'{{"texts":{line(TEXTS)},\n"bases":{line(files)},\n"cases":[\n{lines}]}}\n')


if __name__ == "__main__":
    main()
