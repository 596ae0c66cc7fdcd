"""A site's half of secure aggregation. Each rule that keeps its values hidden is checked here."""

import secrets
from collections.abc import Collection, Mapping

import numpy as np
from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from cryptography.hazmat.primitives.asymmetric.x25519 import X25519PrivateKey, X25519PublicKey
from pydantic import BaseModel, Field

from augfedcbt.disclosure.declarations import Refusal
from augfedcbt.federation.audit import digest
from augfedcbt.federation.messages import Arrays, Nothing
from augfedcbt.federation.secure_aggregation import fixed_point, protocol, shamir
from augfedcbt.federation.secure_aggregation.protocol import MaskedField, MaskOrder
from augfedcbt.federation.site.files import RunFiles
from augfedcbt.federation.site.identity import Keyring

_STATE = "masks"


class _Sum(BaseModel):
    order: MaskOrder
    label: str
    needs_all: bool


class _MaskState(BaseModel):
    """The private key comes from the operating system, as the server knows the study's seed.

    Attributes:
        latest: The one sum that may be unmasked.
        opened: By the label of each sum, the sites in its total.
    """

    private_key: str = Field(default_factory=lambda: secrets.token_hex(32))
    used_nonces: list[str] = Field(default_factory=list)
    latest: _Sum | None = None
    opened: dict[str, list[str]] = Field(default_factory=dict)


class Masker:
    """Masks a site's values in one run, and helps to open their totals.

    Args:
        colluding_sites: The study's setting, as this site reads it.
    """

    def __init__(
        self, site: str, run: str, files: RunFiles, keyring: Keyring, colluding_sites: int
    ) -> None:
        self.site, self.run, self.files, self.keyring = site, run, files, keyring
        self.colluding_sites = colluding_sites
        self._state = _MaskState.model_validate(files.read(_STATE) if files.has(_STATE) else {})
        self._key = X25519PrivateKey.from_private_bytes(bytes.fromhex(self._state.private_key))
        public = self._key.public_key().public_bytes_raw()
        signer = keyring.key.public_key().public_bytes_raw()
        self._signed_key = (public + signer + keyring.key.sign(self._statement(site, public))).hex()
        self._shared_secrets: dict[tuple[str, str], bytes] = {}

    def keys(self, request: Nothing) -> protocol.PublicKey:
        """The site's signed key, which is the same throughout the run."""
        self._save()
        return protocol.PublicKey(key=self._signed_key)

    def mask(
        self, order: MaskOrder, fields: Mapping[str, Arrays], label: str, needs_all: bool
    ) -> dict[str, MaskedField]:
        """Hide each field's arrays.

        Args:
            label: Is the same whenever the same values are asked for.
            needs_all: The total may be opened only if no site is lost, as when they share noise.
        """
        if order.keys.get(self.site) != self._signed_key:
            raise Refusal("it no longer has its key for this masked sum. Resume the run.")
        if order.nonce in self._state.used_nonces:
            raise Refusal("it was asked to use a mask twice.")
        if order.colluding_sites != self.colluding_sites or not order.can_open(order.keys):
            raise Refusal("it was asked for a masked total of too few sites.")
        graph, context = order.graph(), _context(order)
        seeds = {
            other: protocol.derive(self._shared_secret(order, other), context)
            for other in graph.neighbourhood(self.site)
        }
        identities = {site: key[64:128] for site, key in order.keys.items() if site != self.site}
        self.keyring.require_pinned(identities)
        if order.all_or_nothing:
            self._commit(label, order.keys)
            del seeds[self.site]
        self._state.used_nonces.append(order.nonce)
        self._state.latest = _Sum(order=order, label=label, needs_all=needs_all)
        self._save()
        masked = {name: self._masked(order, seeds, name, arrays) for name, arrays in fields.items()}
        if not order.all_or_nothing:
            words = self._encrypted_shares(order, context, seeds).view(protocol.WORD).reshape(-1, 2)
            masked[protocol.SHARES] = MaskedField(words=words, shapes={"": (len(words),)})
        return masked

    def unmask(self, request: protocol.Unmask) -> protocol.Keystreams:
        """Let the server read the shares that open the survivors' total, and no others."""
        latest, survivors = self._state.latest, set(request.survivors)
        if not latest or latest.order.nonce != request.nonce:
            raise Refusal("it was asked to open a total that it is not in. Resume the run.")
        order = latest.order
        if not {self.site} <= survivors <= set(order.keys):
            raise Refusal("it was asked to open a total that it is not in.")
        if not order.can_open(survivors) or (latest.needs_all and survivors != set(order.keys)):
            raise Refusal("it was asked to open a total of too few sites.")
        self._commit(latest.label, survivors)
        self._save()
        graph, context = order.graph(), _context(order)
        neighbourhood = graph.neighbourhood(self.site)
        streams = {
            owner: self._share_stream(order, context, owner, owner, len(neighbourhood))
            for owner in neighbourhood
        }
        wanted = graph.seeds_to_open(self.site, survivors)
        return protocol.Keystreams(rows=np.array([streams[owner][i] for owner, i in wanted]))

    def _masked(
        self, order: MaskOrder, seeds: Mapping[str, bytes], field: str, arrays: Arrays
    ) -> MaskedField:
        values = np.concatenate([[], *(arrays[key].ravel() for key in sorted(arrays))])
        if not (np.abs(values) < fixed_point.largest(len(order.keys))).all():
            raise Refusal(f"'{field}' is too large for a masked sum. Check the cohort's units.")
        words = fixed_point.encode(values)
        for other in seeds.keys() & order.contributors[field]:
            apply = fixed_point.add if self.site <= other else fixed_point.subtract
            words = apply(words, protocol.mask(seeds[other], order, field, len(words)))
        return MaskedField(words=words, shapes={key: array.shape for key, array in arrays.items()})

    def _encrypted_shares(
        self, order: MaskOrder, context: str, seeds: Mapping[str, bytes]
    ) -> np.ndarray:
        """(holders, seeds, SEED_PARTS), both in the order of this site's neighbourhood."""
        parts = np.frombuffer(b"".join(seeds.values()), protocol.SEED_PART).reshape(len(seeds), -1)
        shares = shamir.split(parts, len(seeds), order.graph().threshold)
        streams = [self._share_stream(order, context, h, self.site, len(seeds)) for h in seeds]
        return shares.astype(protocol.SHARE_PART) ^ np.array(streams)

    def _share_stream(
        self, order: MaskOrder, context: str, other: str, owner: str, n_seeds: int
    ) -> np.ndarray:
        """What encrypts the shares that pass between this site and `other`, from their `owner`."""
        key = protocol.derive(self._shared_secret(order, other), context, "shares from", owner)
        return protocol.keystream(key, 0, protocol.SHARE_PART, (n_seeds, protocol.SEED_PARTS))

    def _commit(self, label: str, sites: Collection[str]) -> None:
        if self._state.opened.setdefault(label, sorted(sites)) != sorted(sites):
            raise Refusal(
                "this total was opened before with other sites, and the difference would expose "
                "one. Resume with the same sites."
            )

    def _shared_secret(self, order: MaskOrder, other: str) -> bytes:
        """What only this site and `other` can compute. With itself, it seeds the self-mask."""
        if (known := (other, order.keys[other])) not in self._shared_secrets:
            signed = bytes.fromhex(order.keys[other])
            public, signer, signature = signed[:32], signed[32:64], signed[64:]
            try:
                Ed25519PublicKey.from_public_bytes(signer).verify(
                    signature, self._statement(other, public)
                )
            except InvalidSignature:
                raise Refusal(f"the key given for {other} does not bear its signature.") from None
            self._shared_secrets[known] = self._key.exchange(
                X25519PublicKey.from_public_bytes(public)
            )
        return self._shared_secrets[known]

    def _statement(self, site: str, public_key: bytes) -> bytes:
        return "\0".join(("augfedcbt masking key", self.run, site, public_key.hex())).encode()

    def _save(self) -> None:
        self.files.write(_STATE, self._state.model_dump())


def _context(order: MaskOrder) -> str:
    """Seeds depend on the whole order, so sites that were given different ones open nothing."""
    keys, contributors = sorted(order.keys.items()), sorted(order.contributors.items())
    return digest(order.nonce, [keys, contributors, order.all_or_nothing])
