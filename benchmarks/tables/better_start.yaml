# The two commands from bart-large-cnn, in place of bart-base.
set: xsum
rows: 100
columns: [unsupported, rougeL, rouge1_recall, supported_entities, src_p, density, words]
compared: [unsupported, rougeL]
systems:
  plain:
    title: bart-large-cnn, plain
    start: facebook/bart-large-cnn
    command: sft
    configs: [plain_sft.yaml]
    options: &few {max_train_samples: 300}
  sft: {start: facebook/bart-large-cnn, command: sft, options: *few}
  ppo:
    title: bart-large-cnn, both stages
    against: [plain]
    start: sft
    command: ppo
    options: {<<: *few, num_ppo_epochs: 1, lr_scheduler_type: constant}
