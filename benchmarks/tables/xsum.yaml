# What each part is worth on XSum. Each SFT row trains bart-base anew.
# The configs validate only to report, so leaving that out changes no model.
files: {summaries: "xsum/{split}.jsonl"}
extractor: spacy:en_core_web_sm
independent: hf:dslim/bert-base-NER
columns: [rouge, src_p, src_p_independent, supported_entities, supported_recall, broken_names, words, minutes]
compared: [rougeL, src_p, src_p_independent, supported_entities]
rows:
  plain:
    title: Plain BART
    <<: &sft {stage: sft, config: xsum_cpu_sft.yaml, options: &quiet {eval_strategy: "no"}}
    options: &plain {<<: *quiet, copy_head: none, ce_weight: 1, repair_references: false}
    seeds: [1, 2]
  filtered: {title: Filtered data, against: plain, <<: *sft, options: *plain, filtered: true}
  paper:
    title: The papers' head and TP
    against: plain
    <<: *sft
    options:
      {<<: *plain, copy_head: paper, ce_weight: 0.5, tp_reduction: sum, tp_supported_only: false, unlikelihood_weight: 0}
  no_unlikelihood:
    title: Head and TP, without unlikelihood
    against: plain
    <<: *sft
    options: {<<: *quiet, repair_references: false, unlikelihood_weight: 0}
  unrepaired:
    {title: Head and TP, against: plain, <<: *sft, options: {<<: *quiet, repair_references: false}, seeds: [1, 2]}
  sft: {title: With repair (the defaults), against: plain, <<: *sft, seeds: [1, 2]}
  export: {title: "Its export, without the head", against: sft, start: sft, headless: true, seeds: [1, 2]}
  t5_plain:
    title: Plain flan-t5-base
    <<: &t5
      stage: sft
      config: xsum_claims_sft.yaml
      options: &short
        {<<: *quiet, max_steps: 60, generation_num_beams: 1, generation_length_penalty: null, bf16_if_supported: false}
    options: {<<: [*plain, *short]}
  t5: {title: flan-t5-base with the defaults, against: t5_plain, <<: *t5}
  ppo:
    title: + PPO
    against: sft
    <<: &ppo {stage: ppo, config: xsum_cpu_ppo.yaml, start: sft, options: &silent {<<: *quiet, eval_on_start: false}}
  rloo: {title: RLOO in its place, against: ppo, <<: *ppo, options: {<<: *silent, advantage_estimator: rloo}}
  faithful: {title: PPO and `--faithful`, against: ppo, start: ppo, decoding: {faithful: true}}
  beams: {title: PPO and 4 beams, against: ppo, start: ppo, decoding: {num_beams: 4}}
  no_rouge_l: {title: PPO without `rouge_l`, without: rouge_l, <<: &ablation {<<: *ppo, against: ppo}}
  no_conciseness: {title: PPO without `conciseness`, <<: *ablation, without: conciseness}
  no_entity: {title: PPO without `entity`, <<: *ablation, without: entity}
  no_src_p: {title: PPO without `src_p`, <<: *ablation, without: src_p}
  no_repetition: {title: PPO without `repetition`, <<: *ablation, without: repetition}
