"""Models with random weights, in the formats that real runtimes load."""

import json

import numpy as np

WIDTH, LONGEST = 32, 300


def save_gguf(path):
    """A llama whose tokens are bytes."""
    import gguf

    random, writer = np.random.default_rng(0), gguf.GGUFWriter(path, "llama")
    tokens = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]
    kinds = [gguf.TokenType.UNKNOWN, *[gguf.TokenType.CONTROL] * 2, *[gguf.TokenType.BYTE] * 256]
    sizes = {
        "context_length": 2048,
        "embedding_length": WIDTH,
        "feed_forward_length": WIDTH,
        "block_count": 1,
        "head_count": 1,
    }
    for name, size in sizes.items():
        getattr(writer, f"add_{name}")(size)
    writer.add_layer_norm_rms_eps(1e-5)
    writer.add_tokenizer_model("llama")
    writer.add_add_space_prefix(False)
    writer.add_token_list(tokens)
    writer.add_token_scores([0.0] * len(tokens))
    writer.add_token_types(kinds)
    square = ["attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down"]
    shapes = dict.fromkeys(("token_embd", "output"), (len(tokens), WIDTH))
    shapes |= {f"blk.0.{name}": (WIDTH, WIDTH) for name in square}
    shapes |= dict.fromkeys(("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm"), (WIDTH,))
    for name, shape in shapes.items():
        writer.add_tensor(f"{name}.weight", random.normal(0, 0.2, shape).astype(np.float32))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def save_onnx(folder, pooling):
    """Each token's state is its word's vector plus its position's. Gives those of "a b"."""
    import onnx
    from onnx import TensorProto, helper, numpy_helper
    from tokenizers import Tokenizer, models, pre_tokenizers

    words, places = (
        np.random.default_rng(n).normal(size=(n, WIDTH)).astype(np.float32) for n in (3, LONGEST)
    )
    graph = helper.make_graph(
        [
            helper.make_node("Gather", ["words", "input_ids"], ["by_word"]),
            helper.make_node("Gather", ["places", "position_ids"], ["by_place"]),
            helper.make_node("Add", ["by_word", "by_place"], ["states"]),
        ],
        "tiny",
        [
            helper.make_tensor_value_info(name, TensorProto.INT64, [1, "n"])
            for name in ("input_ids", "position_ids")
        ],
        [helper.make_tensor_value_info("states", TensorProto.FLOAT, [1, "n", WIDTH])],
        [numpy_helper.from_array(words, "words"), numpy_helper.from_array(places, "places")],
    )
    (folder / "1_Pooling").mkdir(parents=True)
    (folder / "1_Pooling/config.json").write_text(json.dumps(pooling))
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    onnx.save(model, folder / "model.onnx", save_as_external_data=True, location="model.onnx_data")
    tokenizer = Tokenizer(models.WordLevel({"?": 0, "a": 1, "b": 2}, "?"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    return words[1:] + places[:2]
