"""Sorts AWS's error codes into the three kinds of error."""

from __future__ import annotations

from collections.abc import Collection

from encamp.provider import NoCapacityError, PermanentError, TransientError

# EC2 sends some of these as a 500, so they are looked for before the status is.
NO_CAPACITY = frozenset(
    {
        *("InsufficientInstanceCapacity", "InsufficientCapacity", "InsufficientHostCapacity", "UnfulfillableCapacity"),
        *("InsufficientReservedInstanceCapacity", "InsufficientVolumeCapacity", "InsufficientAddressCapacity"),
        *("InsufficientFreeAddressesInSubnet", "SpotMaxPriceTooLow", "MaxSpotInstanceCountExceeded"),
        *("InstanceLimitExceeded", "VcpuLimitExceeded", "VolumeLimitExceeded", "AddressLimitExceeded"),
        *("VpcLimitExceeded", "InternetGatewayLimitExceeded", "SubnetLimitExceeded", "SecurityGroupLimitExceeded"),
    }
)
EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "RequestExpired"})
_THROTTLED = frozenset({"RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"})
_UNKNOWN_CALLER = frozenset(
    {"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException"}
)
_FORBIDDEN = frozenset({"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"})
LOG_IN = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws configure` or `aws sso login`"


class RefusalError(PermanentError):
    """A refusal with its code, for the callers to whom some codes are no failure."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


def classify(action: str, status: int, code: str, said: str, transient: Collection[str]) -> Exception:
    """The error to raise for an answer. `transient` are the codes that here mean that EC2 has not caught up yet."""
    said = " ".join(said.partition("Encoded authorization failure message")[0].split()).rstrip(".")
    words = f"{code}: {said}" if said else code
    if code in NO_CAPACITY or (code == "Unsupported" and "Availability Zone" in said):
        return NoCapacityError(words)
    if code in _THROTTLED or status == 429 or code in transient:
        return TransientError(words, refused=True)
    if code in EXPIRED:
        return TransientError(f"{words}; renew the AWS credentials, and check the clock", refused=True)
    if status >= 500:
        return TransientError(words)
    if code in _UNKNOWN_CALLER:
        return RefusalError(code, f"AWS does not accept the credentials ({words}); {LOG_IN}")
    if code in _FORBIDDEN:
        return RefusalError(code, f"{words}; allow {action} in the IAM policy")
    return RefusalError(code, words)
