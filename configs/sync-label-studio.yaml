# labelmill sync --config configs/sync-label-studio.yaml
label_studio:
  url: https://label-studio.example.com
  project: 3
  token_file: ~/.config/labelmill/label-studio-token
output: ../build/from-label-studio
val_split: 15%
keep: 3
