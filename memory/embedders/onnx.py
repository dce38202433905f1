"""A transformer exported to ONNX, with its `tokenizer.json`."""

import json
import re
from collections.abc import Callable, Sequence
from glob import escape
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from trackrecord.errors import Invalid
from trackrecord.memory.embedders.model_files import ModelFiles, Unavailable, digest
from trackrecord.signals.embedding_model import EmbeddingModel

_POOLINGS: dict[str, Callable[[Any], Any]] = {
    "mean": lambda states: states.mean(0),
    "cls": lambda states: states[0],
    "lasttoken": lambda states: states[-1],
    "max": lambda states: states.max(0),
}
_POOLING_FILE = "1_Pooling/config.json"
_USUAL_TOKENS = 256


class Onnx:
    def __init__(self, spec: str, revision: str = "", **settings: Any) -> None:
        import onnxruntime
        from tokenizers import Tokenizer

        onnxruntime.disable_telemetry_events()
        place, _, chosen = spec.partition("#")
        files = ModelFiles(place, revision)
        weights = files.first(*([chosen] if chosen else ["onnx/model.onnx", "model.onnx"]))
        self._session = _session(files, weights, chosen)
        self._tokenizer = Tokenizer.from_file(str(files.first("tokenizer.json")))
        self._tokenizer.enable_truncation(most := settings.get("max_tokens", _USUAL_TOKENS))
        self._tokenizer.no_padding()
        _check_modules(files, is_known="pooling" in settings)
        self._pool, settings["pooling"] = _pooling(files, settings)
        if files.folder:
            spec = f"{files.folder}#{chosen}" if chosen else str(files.folder)
            # A large model keeps its weights beside its graph. A store may know it by the graph alone.
            beside = sorted(weights.parent.glob(f"{escape(weights.name)}[._]data*"))
            is_known = beside and revision == digest([weights])
            files.revision = revision if is_known else digest([weights, *beside])
        size = len(self._vector("size"))
        if most > _USUAL_TOKENS:
            self._check_length(spec, most)
        self.model = EmbeddingModel.of(
            name=spec, revision=files.revision, dimensions=size, **settings
        )

    def embed(self, texts: Sequence[str]) -> ArrayLike:
        """Embed texts one at a time: on a CPU that beats padded batches, and no text affects another's vector."""
        return np.array([self._vector(text) for text in texts])

    def _vector(self, text: str) -> Any:
        tokens = self._tokenizer.encode(text)
        given = {
            "input_ids": tokens.ids,
            "attention_mask": tokens.attention_mask,
            "token_type_ids": tokens.type_ids,
            "position_ids": range(len(tokens.ids)),
        }
        names = [own.name for own in self._session.get_inputs()]
        if unknown := sorted(set(names) - given.keys()):
            raise Unavailable(
                f"the model takes the input {unknown[0]}; export it for feature extraction", "model"
            )
        states = self._session.run(
            None, {name: np.array([given[name]], np.int64) for name in names}
        )[0][0]
        return states if states.ndim == 1 else self._pool(states)  # It may pool for itself.

    def _check_length(self, spec: str, tokens: int) -> None:
        try:
            self._vector("a " * min(tokens, 4000))
        except Exception:  # ONNX Runtime's errors share no base class.
            raise Invalid(
                f"{spec} cannot read {tokens:,} tokens; lower max_tokens, as to 512", "max_tokens"
            ) from None


def _session(files: ModelFiles, weights: Path, chosen: str) -> Any:
    """Open an ONNX session, fetching the second file in which a large model keeps its weights if need be."""
    from onnxruntime import InferenceSession, SessionOptions

    options = SessionOptions()
    options.log_severity_level = 4  # Its errors are raised too.
    # Threads that spin while they wait would take the cores from decisions and refits.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    try:
        return InferenceSession(weights, options, ["CPUExecutionProvider"])
    except Exception:
        name = chosen or ("onnx/model.onnx" if weights.parent.name == "onnx" else "model.onnx")
        if not (data := files.find(f"{name}_data")):
            raise
    # In a cache the two are links into other folders, which ONNX Runtime refuses to follow.
    content = np.memmap(data, np.uint8, "r")
    options.add_external_initializers_from_files_in_memory([data.name], [content], [len(content)])
    return InferenceSession(weights.read_bytes(), options, ["CPUExecutionProvider"])


def _pooling(
    files: ModelFiles, settings: dict[str, Any]
) -> tuple[Callable[[Any], Any], str | None]:
    """Return the pooling function, and its name in the model's identity.

    If the hub cannot say, only a pooling that `settings` already knows will do.
    """
    try:
        config = json.loads(found.read_bytes()) if (found := files.find(_POOLING_FILE)) else {}
    except Unavailable:
        if "pooling" not in settings:
            raise
        config = {"pooling_mode": settings["pooling"]}
    if len(modes := _modes(config)) > 1 or modes[0] not in _POOLINGS:
        remedy = "load it as sentence-transformers:NAME"
        raise Unavailable(f"the model pools by {', '.join(modes)}; {remedy}", "model")
    # Stores hold keys that name no pooling for these two.
    is_unnamed = modes == ["mean"] or config.get("pooling_mode_cls_token")
    return _POOLINGS[modes[0]], None if is_unnamed else modes[0]


def _modes(config: dict[str, Any]) -> list[str]:
    """Return the pooling modes, which sentence-transformers names, or in older models flags."""
    if named := config.get("pooling_mode"):
        return [named] if isinstance(named, str) else list(named)
    flags = (
        re.fullmatch(r"pooling_mode_(.+?)(_tokens?)?", key) for key, on in config.items() if on
    )
    return [flag[1] for flag in flags if flag] or ["mean"]


def _check_modules(files: ModelFiles, is_known: bool) -> None:
    """Refuse a model with a layer after its pooling, which the ONNX file does not hold."""
    try:
        modules = json.loads(found.read_bytes()) if (found := files.find("modules.json")) else []
    except Unavailable:
        if not is_known:
            raise
        return
    kinds = [module["type"].rpartition(".")[2] for module in modules]
    if others := [kind for kind in kinds if kind not in ("Transformer", "Pooling", "Normalize")]:
        raise Unavailable(
            f"the model has a {others[0]} layer; load it as sentence-transformers:NAME", "model"
        )
