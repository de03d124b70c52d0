"""The fields that OpenAI, vLLM, llama.cpp or SGLang take, and that the bodies here do not have."""

from castwell.app.api.foreign import ignored, refused, synonyms

_NOT_STORED = "nothing is stored, so send the whole conversation"

_OPENAI = (
    ignored("user safety_identifier store service_tier prediction verbosity")
    | ignored("prompt_cache_key prompt_cache_retention")
    | refused("the model writes only text", "audio", modalities=["text"])
    | refused("no text is moderated", "moderation")
    | refused("the server runs no tools", "web_search_options")
    | refused("each answer is sampled once", best_of=1)
    | refused("a reply holds only new text", echo=False)
    | refused("the model cannot fill a gap", "suffix")
    | refused("send `tools` and `tool_choice`", "functions", function_call=("auto", "none"))
)

_VLLM = (
    synonyms("max_reasoning_tokens", "thinking_token_budget")
    | ignored("priority request_id session_id stream_interval spaces_between_special_tokens")
    | ignored("guided_decoding_backend guided_whitespace_pattern")
    # These only tune what is refused below.
    | ignored("length_penalty early_stopping truncation_side routed_experts_prompt_start")
    | ignored("mm_payload return_mm_kwargs")
    | refused("there is no beam search", use_beam_search=False)
    | refused("no text is watermarked", watermarking=False)
    | refused("a reply never has a stop string", include_stop_str_in_output=False)
    | refused("a reply never has special tokens", skip_special_tokens=True)
    | refused("a prompt is never cut by tokens", truncate_prompt_tokens=-1)
    | refused("only the answer's likeliest tokens are scored", "prompt_logprobs logprob_token_ids")
    | refused("send a constraint or `logit_bias`", "allowed_token_ids")
    | refused("loops are ended in one fixed way", "repetition_detection")
    | refused("the server's `--chat-template` sets the template", "chat_template")
    | refused("put them in a message, or in `chat_template_kwargs`", "documents")
    | refused("send text or token ids", "prompt_embeds")
    | refused(
        "`/tokenize` gives the tokens of a text",
        return_token_ids=False,
        return_tokens_as_token_ids=False,
        return_token_offsets=False,
        return_prompt_text=False,
    )
    | refused(
        "it is for vLLM's own machinery",
        "logits_processors previous_input_messages",
        enable_response_messages=False,
        mm_processor_kwargs={},
        media_io_kwargs={},
        kv_transfer_params={},
        ec_transfer_params={},
        vllm_xargs={},
    )
)

_USUAL_SAMPLERS = "penalties dry top_n_sigma top_k typ_p top_p min_p xtc temperature"
_LLAMA_CPP = (
    synonyms("max_tokens", "n_predict")
    | synonyms("n", "n_cmpl")
    | synonyms("repetition_penalty", "repeat_penalty")
    | synonyms("max_reasoning_tokens", "reasoning_budget_tokens thinking_budget_tokens")
    | ignored("cache_prompt id_slot n_keep n_discard n_cache_reuse backend_sampling")
    | ignored("verbose timings_per_token return_progress sse_ping_interval response_fields")
    | ignored("speculative.n_max speculative.n_min speculative.p_min speculative.type")
    | ignored("preserved_tokens reasoning_control")
    # These only tune what is refused below.
    | ignored("dynatemp_exponent xtc_threshold mirostat_tau mirostat_eta adaptive_decay")
    | ignored("dry_base dry_allowed_length dry_penalty_last_n dry_sequence_breakers")
    | refused(
        "sampling has only temperature, `top_k`, `top_p`, `min_p` and the penalties",
        typical_p=1,
        tfs_z=1,
        top_n_sigma=(-1, 0),
        dynatemp_range=0,
        xtc_probability=0,
        dry_multiplier=0,
        mirostat=0,
        adaptive_target=-1,
        min_keep=(0, 1),
        samplers=_USUAL_SAMPLERS.split(),
    )
    | refused("penalties count the whole text", repeat_last_n=(64, -1))
    | refused("send `logprobs`", n_probs=0, post_sampling_probs=False)
    | refused("`/tokenize` gives the tokens of a text", return_tokens=False)
    | refused("send `max_tokens` or `stop`", t_max_predict_ms=(-1, 0), n_indent=0)
    | refused("send a structural tag", "grammar_triggers", grammar_lazy=False)
    | refused("give the adapter's name as `model`", "lora")
    | refused("reasoning is always returned apart", reasoning_format=("auto", "deepseek"))
    | refused(
        "the chat template says how reasoning begins and ends",
        "reasoning_budget_start_tag reasoning_budget_end_tags reasoning_budget_message",
    )
)

_SGLANG = (
    synonyms("cache_salt", "extra_key")
    | ignored("rid custom_labels stream_reasoning return_cached_tokens_details")
    | refused("a reply never has a stop string", no_stop_trim=False)
    | refused("send `stop`", "stop_regex")
    | refused("give the adapter's name as `model`", "lora_path")
    | refused("reasoning is always returned apart", separate_reasoning=True)
    | refused(
        "it is for SGLang's own machinery",
        "custom_logit_processor",
        custom_params={},
        session_params={},
        return_hidden_states=False,
        return_routed_experts=False,
    )
)

_NATIVE = refused("send it to `/generate/json`", "examples") | refused(
    "`/v1/completions` continues a text as it is", raw=False
)

_COMMON = _OPENAI | _VLLM | _LLAMA_CPP | _SGLANG | _NATIVE

_TEMPLATED = refused("the chat template adds those that it needs", add_special_tokens=False)

CHAT = _COMMON | _TEMPLATED | ignored("prompt_cache_options")

COMPLETIONS = (
    _COMMON | ignored("raw prompt_cache_options") | synonyms("max_tokens", "max_completion_tokens")
)

RESPONSES = (
    _COMMON
    | _TEMPLATED
    | ignored("access_programs storage_routing background_options client_metadata")
    | ignored("max_tool_calls")  # it counts only the tools that a server runs
    | refused(_NOT_STORED, "previous_response_id conversation prompt", background=False)
    | refused('nothing is compacted, so send `truncation: "auto"`', "context_management")
    | refused(
        "images are not compressed",
        image=({}, {"context_compression": "auto"}, {"context_compression": "disabled"}),
    )
)
