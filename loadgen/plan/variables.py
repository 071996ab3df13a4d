from loadgen.secrets.variables import REFERENCE, TEMPLATE, escaped, expanded, literal_part, names_in

__all__ = ["REFERENCE", "TEMPLATE", "escaped", "expanded", "literal_part", "names_in"]
