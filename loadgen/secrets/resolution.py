from loadgen.plan.credentials import address, learn_secrets, shown, without_secrets
from loadgen.plan.resolution import resolve
from loadgen.secrets import redaction
from loadgen.secrets.masking import holds_credential, masked, masked_labels

__all__ = ["Redactor", "address", "holds_credential", "masked", "masked_labels", "resolve", "shown", "without_secrets"]


class Redactor(redaction.Redactor):
    learn = learn_secrets
