# Create an app from this manifest in your own workspace, and do not distribute it:
# Slack lets only a workspace's own apps read history at a usable rate.
display_information:
  name: cqa
  description: Asks the right people about questions that nobody has answered.
features:
  bot_user:
    display_name: cqa
    always_online: false
  app_home:
    messages_tab_enabled: true # So that people can reply to its direct messages.
    messages_tab_read_only_enabled: false
oauth_config:
  scopes:
    bot:
      - channels:history
      - channels:read
      - chat:write
      - dnd:read
      - im:history
      - im:read
      - im:write
      - usergroups:read
      - users:read
      # Add groups:history and groups:read if `only` names a private channel.
settings:
  org_deploy_enabled: false
  socket_mode_enabled: false
  token_rotation_enabled: false
