templates: {default: {}}
