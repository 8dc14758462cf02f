# Privacy policies, beside the EROS authors' released outputs. Entities are those of EEPD, which is trained first.
set: pd_sum
suffix: .csv
extractor: eepd
columns: [rouge, src_p, src_p_by_spacy, sum, entities, words]
compared: [rouge1, rouge2, rougeL]
systems:
  eepd:
    command: train-extractor
    configs: [eepd_cpu.yaml]
    train_file: pd_sum_spans/train.json
    options: {validation_file: pd_sum_spans/validation.json}
  lead: {title: First 170 words, first_words: 170}
  picks: {title: "Picked sentences, as they are", against: [lead], start: sft, picks: true}
  sft: {title: SFT, against: [picks], command: sft, configs: [pd_sum_cpu_sft.yaml]}
  ppo: {title: SFT and PPO, against: [sft], start: sft, command: ppo, configs: [pd_sum_cpu_ppo.yaml]}
  authors_bart: {title: Their BART, against: [sft], predictions: pd_sum/test.authors_bart.jsonl}
  authors_loss: {title: Their BART with TP, against: [sft], predictions: pd_sum/test.authors_bart_loss.jsonl}
  authors_ppo: {title: Their BART with PPO, against: [sft], predictions: pd_sum/test.authors_bart_ppo.jsonl}
  authors_eros: {title: Their EROS, against: [sft], predictions: pd_sum/test.authors_eros.jsonl}
  untrained: {title: "`bart-large-cnn`, untrained", start: facebook/bart-large-cnn}
  cut:
    title: "Cut at 1,024 tokens"
    <<: &unpicked
      command: sft
      configs: [pd_sum_cpu_sft.yaml]
      flags: --num-beams 4 --no-repeat-ngram-size 8 --length-penalty 1 --min-target-length 210 --max-target-length 300
    options: &cut {ce_weight: 1, pick_ratio: 0, per_device_train_batch_size: 1, gradient_accumulation_steps: 2}
  uncut: {title: Uncut documents, against: [cut], <<: *unpicked, options: {<<: *cut, max_source_length: 16384}}
