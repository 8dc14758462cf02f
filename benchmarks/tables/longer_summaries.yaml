# Stage one on sets whose summaries are longer than XSum's: dialogsum, and cnndm with --split validation.
set: dialogsum
columns: [rouge, src_p, src_p_by_bert, supported_entities, broken_names, words]
compared: [rougeL, src_p, supported_entities]
systems:
  plain:
    title: Plain
    <<: &sft {command: sft, options: {max_target_length: 96}, seeds: [42, 1, 2]}
    configs: [xsum_cpu_sft.yaml, plain_sft.yaml]
  sft: {title: The defaults, against: [plain], <<: *sft, configs: [xsum_cpu_sft.yaml]}
