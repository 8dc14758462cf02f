# The defaults of stage one on DialogSum.
files: {summaries: "dialogsum/{split}.jsonl"}
extractor: spacy:en_core_web_sm
independent: hf:dslim/bert-base-NER
columns: [rouge, src_p, src_p_independent, supported_entities, supported_recall, broken_names, words, minutes]
compared: [rougeL, src_p, src_p_independent, supported_entities]
rows:
  plain:
    title: Plain BART
    <<: &sft {stage: sft, config: xsum_cpu_sft.yaml, seeds: [1, 2], options: &long {eval_strategy: "no", max_target_length: 96}}
    options: {<<: *long, copy_head: none, ce_weight: 1, repair_references: false}
  sft: {title: The defaults, against: plain, <<: *sft}
