"""The modes that read only a part of a long prompt: context paging and prompt compression."""
