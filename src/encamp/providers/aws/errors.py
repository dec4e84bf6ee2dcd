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
        "SnapshotLimitExceeded",
    }
)
EXPIRED = frozenset({"ExpiredToken", "ExpiredTokenException", "RequestExpired"})
_THROTTLED = frozenset({"RequestLimitExceeded", "RequestResourceCountExceeded", "Throttling", "ThrottlingException"})
_UNKNOWN_CALLER = frozenset(
    {"AuthFailure", "InvalidClientTokenId", "SignatureDoesNotMatch", "UnrecognizedClientException"}
)
FORBIDDEN = frozenset({"UnauthorizedOperation", "AccessDenied", "AccessDeniedException"})
LOG_IN = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or run `aws login`, `aws sso login` or `aws configure`"

NO_MFA_PROMPT = (
    "the AWS profile asks for an MFA code, and there is no terminal to ask on; "
    'first run `eval "$(aws configure export-credentials --format env)"`'
)


class RefusalError(PermanentError):
    """A refusal with its code, for the callers to whom some codes are no failure."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code


class StillInUseError(TransientError):
    """Something else depends on what was to be deleted."""


def classify(action: str, status: int, code: str, said: str, transient: Collection[str]) -> Exception:
    """The error to raise for an answer. `transient` are the codes that here mean that EC2 has not caught up yet."""
    said = " ".join(said.partition("Encoded authorization failure message")[0].split()).rstrip(".")
    words = f"{code}: {said}" if said else code
    if code in NO_CAPACITY or (code == "Unsupported" and "Availability Zone" in said):
        return NoCapacityError(words)
    if code == "DependencyViolation" and code in transient:
        return StillInUseError(words, refused=True)
    if code in _THROTTLED or status == 429 or code in transient:
        return TransientError(words, refused=True)
    if code in EXPIRED:
        return PermanentError(f"the AWS credentials have expired ({words}); renew them, and check the clock")
    if code == "AuthFailure.ServiceLinkedRoleCreationNotPermitted":  # a `fallback` that is not spot can still work
        fix = "have an administrator run `aws iam create-service-linked-role --aws-service-name spot.amazonaws.com`"
        return NoCapacityError(f"{words}; {fix}", never=True)
    if status >= 500:
        return TransientError(words)
    if code in _UNKNOWN_CALLER:
        return RefusalError(code, f"AWS does not accept the credentials ({words}); {LOG_IN}")
    if code in FORBIDDEN:
        return RefusalError(code, f"{words}; allow {action} in the IAM policy")
    return RefusalError(code, words)
