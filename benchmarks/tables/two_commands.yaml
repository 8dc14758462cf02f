# Both stages at their defaults, against plain fine-tuning. The other sets are dialogsum and mts_dialog.
set: xsum
rows: 200
columns: &columns [rougeL, rouge1_recall, supported_entities, src_p, density, words]
compared: *columns
systems:
  plain: {title: Plain, command: sft, configs: [plain_sft.yaml], options: &few {max_train_samples: 300}}
  sft: {title: SFT, against: [plain], command: sft, options: *few}
  ppo: {title: SFT and PPO, against: [plain, sft], start: sft, command: ppo, options: *few}
