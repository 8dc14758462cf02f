# Privacy policies, beside the EROS authors' released outputs. Entities are EEPD's, which is trained first.
# The configs validate only to report, so leaving that out changes no model.
files: {summaries: "pd_sum/{split}.csv", extractor: "pd_sum_spans/{split}.json"}
extractor: eepd
independent: spacy:en_core_web_sm
columns: [rouge, src_p, src_p_independent, sum, entities, words, minutes]
compared: [rouge1, rouge2, rougeL]
rows:
  eepd: {stage: extractor, config: eepd_cpu.yaml}
  lead: {title: First 170 words, first_words: 170}
  untrained: {title: "`bart-large-cnn`, untrained", against: lead, model: facebook/bart-large-cnn}
  cut:
    title: "SFT, cut at 1,024 tokens"
    against: lead
    <<: &sft {stage: sft, config: pd_sum_cpu_sft.yaml}
    options: &unpicked
      # Without TP no entity enters training, so these rows need not wait for EEPD.
      <<: &plain {eval_strategy: "no", ce_weight: 1, extractor: "spacy:en_core_web_sm"}
      pick_ratio: 0
      per_device_train_batch_size: 1
      gradient_accumulation_steps: 2
    decoding: &beams
      {num_beams: 4, no_repeat_ngram_size: 8, length_penalty: 1.0, min_target_length: 210, max_target_length: 300}
  whole:
    title: SFT on whole documents
    against: cut
    <<: *sft
    options: {<<: *unpicked, max_source_length: 16384}
    decoding: *beams
  picks: {title: "Picked sentences, as they are", against: cut, start: picked, picks: true}
  picked: {title: SFT on picked sentences, against: picks, <<: *sft, options: *plain}
  sft: {title: + TP, against: picked, <<: *sft, options: &quiet {eval_strategy: "no"}}
  ppo:
    title: + PPO
    against: sft
    stage: ppo
    config: pd_sum_cpu_ppo.yaml
    start: sft
    options: {<<: *quiet, eval_on_start: false}
  authors_bart: {title: Their BART, against: sft, predictions: pd_sum/test.authors_bart.jsonl}
  authors_loss: {title: Their BART with TP, against: sft, predictions: pd_sum/test.authors_bart_loss.jsonl}
  authors_ppo: {title: Their BART with PPO, against: sft, predictions: pd_sum/test.authors_bart_ppo.jsonl}
  authors_eros: {title: Their EROS, against: sft, predictions: pd_sum/test.authors_eros.jsonl}
