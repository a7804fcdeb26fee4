"""Search by meaning: a sentence-embedding model in ONNX form. It needs the extra `search`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnxruntime
import tokenizers

from cordis_harness.toolset.search.documents import Document, spaced

Vector = np.ndarray[Any, np.dtype[np.float32]]

_MAX_TOKENS = 128
_WORDS_WEIGHT = 0.25  # of the whole score; the rest is meaning's
_GRAPH = "onnx/model.onnx"


class Model:
    """Loads from a folder, or else from Hugging Face and its local cache."""

    def __init__(self, source: Path | str) -> None:
        tokenizer_file, graph_file = _files(source)
        tokenizer = tokenizers.Tokenizer.from_file(str(tokenizer_file))
        tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(_MAX_TOKENS)
        self._tokenizer = tokenizer.compile()
        onnxruntime.disable_telemetry_events()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # the other cores are for calls
        self._session = onnxruntime.InferenceSession(
            str(graph_file), options, providers=["CPUExecutionProvider"]
        )
        self._inputs = [one.name for one in self._session.get_inputs()]
        self.embed("a model of another kind fails here")

    def embed(self, text: str) -> Vector:
        """The mean of its tokens' vectors, of length 1."""
        ids = np.array([self._tokenizer.encode(text).ids], dtype=np.int64)
        given = {
            "input_ids": ids,
            "attention_mask": np.ones_like(ids),
            "token_type_ids": np.zeros_like(ids),
        }
        output = self._session.run(None, {name: given[name] for name in self._inputs})[0][0]
        vector = output.mean(axis=0) if output.ndim == 2 else output
        return np.asarray(vector / np.linalg.norm(vector), dtype=np.float32)

    def embed_tool(self, document: Document) -> Vector:
        return self.embed(
            f"{spaced(document.name)}: {document.description} {document.params.replace('_', ' ')}"
        )


class MeaningIndex:
    def __init__(self, model: Model, rows: Sequence[int], vectors: Sequence[Vector]) -> None:
        self._model = model
        self._rows, self._matrix = np.array(rows), np.array(vectors)
        self._places = {row: at for at, row in enumerate(rows)}

    def ranked(self, query: str, by_words: Mapping[int, int]) -> list[int]:
        """Every row, best first. The two scores are added in standard deviations."""
        words = np.zeros(len(self._rows))
        words[[self._places[row] for row in by_words]] = list(by_words.values())
        meaning = np.einsum("ij,j->i", self._matrix, self._model.embed(query))  # on one core
        scores = _WORDS_WEIGHT * _standard(words) + (1 - _WORDS_WEIGHT) * _standard(meaning)
        return list(self._rows[np.argsort(-scores)].tolist())


def _standard(scores: Any) -> Any:
    return scores / (scores.std() or 1)


def _files(source: Path | str) -> tuple[Path, Path]:
    if isinstance(source, str):
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(source, "tokenizer.json")), Path(
            hf_hub_download(source, _GRAPH)
        )
    graph = next((f for f in (source / _GRAPH, source / "model.onnx") if f.is_file()), None)
    if not (graph and (source / "tokenizer.json").is_file()):
        raise FileNotFoundError(f"{source} needs tokenizer.json, and model.onnx or {_GRAPH}")
    return source / "tokenizer.json", graph
