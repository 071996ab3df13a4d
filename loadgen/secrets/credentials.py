from loadgen.plan.credentials import in_sections, origin
from loadgen.secrets.masking import secrets_in
from loadgen.secrets.recognition import is_credential_name

__all__ = ["in_sections", "is_credential_name", "origin", "secrets_in"]
