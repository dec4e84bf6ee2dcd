word: default
spare: default
stuck: false
extras: false
