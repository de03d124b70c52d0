"""Small vision models with random weights, saved as checkpoints, and images to show them."""

import io
import json
from base64 import b64encode

import numpy as np
import torch
import transformers
from PIL import Image
from transformers import AutoConfig, AutoModelForImageTextToText, PreTrainedTokenizerFast

from tests.models.synthetic import byte_level_tokenizer

_TEXT = {
    "vocab_size": 320,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "num_key_value_heads": 1,
    "head_dim": 64,
    "max_position_embeddings": 512,
    "initializer_range": 0.2,
    "tie_word_embeddings": False,
    "pad_token_id": 0,
    "bos_token_id": 1,
    "eos_token_id": 2,
}
_VISION = {"hidden_size": 32, "intermediate_size": 32, "patch_size": 4, "initializer_range": 0.2}
_VIT = _VISION | {"num_hidden_layers": 2, "num_attention_heads": 2}
_QWEN_VIT = _VISION | {"depth": 2, "num_heads": 2, "out_hidden_size": 64}
_WINDOWS = {"layer_types": ["sliding_attention", "full_attention"], "sliding_window": 24}
_DELTA_NET = {
    "layer_types": ["linear_attention", "full_attention"],
    "linear_key_head_dim": 32,
    "linear_value_head_dim": 32,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 2,
}
_NAMES = {
    "image_token": "<image>",  # the first that is added, so its id is 290
    "boi_token": "<boi>",
    "eoi_token": "<eoi>",
    "audio_token": "<audio>",
    "boa_token": "<boa>",
    "eoa_token": "<eoa>",
}
_IDS = {"image_token_id": 290}
_GEMMA_4 = _WINDOWS | {
    "global_head_dim": 64,
    "vocab_size_per_layer_input": 320,
    "hidden_size_per_layer_input": 32,
    "use_bidirectional_attention": "vision",
}
_QWEN_IMAGES = {
    "image_processor_type": "Qwen2VLImageProcessorFast",
    "patch_size": 4,
    "size": {"shortest_edge": 256, "longest_edge": 4096},
}


def _mrope(*sections):
    rope = {"rope_type": "default", "rope_theta": 100.0, "mrope_section": list(sections)}
    return {"rope_parameters": rope}


# For each: its config, its processor's class, that one's options, and its image processor's.
FAMILIES = {
    "idefics3": (
        {"text_config": _TEXT, "vision_config": _VIT | {"image_size": 16}, "pad_token_id": 0},
        "Idefics3Processor",
        {"image_seq_len": 4},
        {
            "image_processor_type": "Idefics3ImageProcessor",
            "size": {"longest_edge": 32},
            "max_image_size": {"longest_edge": 16},
        },
    ),
    "qwen2_5_vl": (
        {
            "text_config": _TEXT | _mrope(8, 12, 12) | {"hidden_size": 128},
            "vision_config": _QWEN_VIT | {"out_hidden_size": 128, "window_size": 16},
        },
        "Qwen2_5_VLProcessor",
        {},
        _QWEN_IMAGES,
    ),
    "qwen3_vl": (
        {
            "text_config": _TEXT | _mrope(12, 10, 10),
            "vision_config": _QWEN_VIT | {"deepstack_visual_indexes": [0]},
        },
        "Qwen3VLProcessor",
        {},
        _QWEN_IMAGES,
    ),
    "qwen3_5": (
        {"text_config": _TEXT | _DELTA_NET | _mrope(3, 3, 2), "vision_config": _QWEN_VIT},
        "Qwen3VLProcessor",
        {},
        _QWEN_IMAGES,
    ),
    "gemma3": (
        {
            "text_config": _TEXT | _WINDOWS,
            "vision_config": _VIT | {"image_size": 32},
            "mm_tokens_per_image": 16,
        },
        "Gemma3Processor",
        {"image_seq_length": 16},
        {"image_processor_type": "Gemma3ImageProcessor", "size": {"height": 32, "width": 32}},
    ),
    "gemma4": (
        {
            "text_config": _TEXT | _GEMMA_4,
            "vision_config": _VIT
            | {"num_key_value_heads": 2, "head_dim": 16, "position_embedding_size": 64},
        },
        "Gemma4Processor",
        {},
        {"image_processor_type": "Gemma4ImageProcessor", "patch_size": 4, "max_soft_tokens": 70},
    ),
}
# Its own processor needs a library that we lack.
FAMILIES["smolvlm"] = (
    *FAMILIES["idefics3"][:3],
    FAMILIES["idefics3"][3] | {"image_processor_type": "SmolVLMImageProcessor"},
)
# As some real ones do, it shows only content that is a list of parts.
_TEMPLATE = (
    "{% for m in messages %}<s>{{ m.role }}\n{% for part in m.content %}"
    "{% if part.type == 'image' %}IMAGE{% else %}{{ part.text }}{% endif %}"
    "{% endfor %}</s>\n{% endfor %}{% if add_generation_prompt %}<s>assistant\n{% endif %}"
)


def tiny_vision_model(family, options):
    torch.manual_seed(0)
    config = AutoConfig.for_model(family, **json.loads(json.dumps(options | _IDS)))
    config.tie_word_embeddings = False  # or Gemma would only repeat its last token
    model = AutoModelForImageTextToText.from_config(config).eval()
    for parameter in model.parameters():
        if parameter.dim() == 1 or not parameter.any():
            parameter.data += 0.2 * torch.randn_like(parameter)
    return model


def save_checkpoint(family, folder):
    """Return the stock model and the stock processor."""
    options, processor_class, processor_options, image_options = FAMILIES[family]
    model = tiny_vision_model(family, options)
    model.save_pretrained(folder)
    backend = byte_level_tokenizer(290)
    backend.add_special_tokens([*_NAMES.values(), "<fake_token_around_image>"])
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=backend, eos_token="</s>", pad_token="<unk>", extra_special_tokens=_NAMES
    )
    tokenizer.save_pretrained(folder)
    files = {"preprocessor_config.json": image_options, "processor_config.json": processor_options}
    if family == "gemma4":  # as transformers 5 saves them
        files = {"processor_config.json": {"image_processor": image_options, "video_processor": {}}}
    for name, content in files.items():
        (folder / name).write_text(json.dumps(content))
    written = {"gemma3": "<boi>", "gemma4": "<image>", "idefics3": "<image>", "smolvlm": "<image>"}
    template = _TEMPLATE.replace("IMAGE", written.get(family, "<boi><image><eoi>"))
    (folder / "chat_template.json").write_text(json.dumps({"chat_template": template}))

    stock_class = getattr(transformers, processor_class)
    lenient = type("Lenient", (stock_class,), {"check_argument_for_proper_class": lambda *_: None})
    parts = dict.fromkeys(stock_class.get_attributes()) | {
        "image_processor": transformers.AutoImageProcessor.from_pretrained(folder),
        "tokenizer": tokenizer,
    }
    return model, lenient(**parts, **processor_options, chat_template=template)


def noise(seed, width=48, height=32):
    pixels = np.random.default_rng(seed).integers(256, size=(4, 4, 3), dtype=np.uint8)
    return Image.fromarray(pixels).resize((width, height))


def file_of(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def data_url(content, media_type="image/png"):
    return f"data:{media_type};base64,{b64encode(content).decode()}"


def image_part(image):
    return {"type": "image_url", "image_url": {"url": data_url(file_of(image))}}
