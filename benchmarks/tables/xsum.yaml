# What each part is worth on XSum. Each SFT row trains bart-base anew.
files: {summaries: "xsum/{split}.jsonl"}
extractor: spacy:en_core_web_sm
independent: hf:dslim/bert-base-NER
columns: [rouge, src_p, src_p_sets, src_p_independent, sum, supported_recall, entities, words, minutes]
compared: [rougeL, src_p, src_p_independent, supported_recall]
rows:
  plain:
    title: Plain BART
    <<: &sft {stage: sft, config: xsum_cpu_sft.yaml}
    options: &plain {copy_head: none, relevance_weight: 0, ce_weight: 1}
  filtered: {title: Filtered data, against: plain, <<: *sft, options: *plain, filtered: true}
  paper: {title: The paper's head, against: plain, <<: *sft, options: {<<: *plain, copy_head: paper}}
  mixture: {title: The mixture head, against: plain, <<: *sft, options: {<<: *plain, copy_head: mixture}}
  relevance: {title: + Global Relevance, against: mixture, <<: *sft, options: {ce_weight: 1}}
  sft: {title: + TP, against: relevance, <<: *sft}
  ppo:
    title: + PPO
    against: sft
    <<: &ppo {stage: ppo, config: xsum_cpu_ppo.yaml, start: sft}
  seed_1: {title: + PPO with seed 1, against: sft, <<: *ppo, options: {seed: 1}}
  seed_2: {title: + PPO with seed 2, against: sft, <<: *ppo, options: {seed: 2}}
  rloo: {title: RLOO in its place, against: ppo, <<: *ppo, options: {advantage_estimator: rloo}}
  faithful: {title: PPO and `--faithful`, against: ppo, start: ppo, decoding: {faithful: true}}
  beams: {title: PPO and 4 beams, against: ppo, start: ppo, decoding: {num_beams: 4}}
  no_rouge_l:
    title: PPO without `rouge_l`
    without: rouge_l
    # The config validates only to report, so leaving that out changes no model.
    <<: &ablation {<<: *ppo, against: ppo, options: {eval_strategy: "no", eval_on_start: false}}
  no_conciseness: {title: PPO without `conciseness`, <<: *ablation, without: conciseness}
  no_entity: {title: PPO without `entity`, <<: *ablation, without: entity}
  no_src_p: {title: PPO without `src_p`, <<: *ablation, without: src_p}
  no_repetition: {title: PPO without `repetition`, <<: *ablation, without: repetition}
