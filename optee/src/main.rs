//! The vault as an OP-TEE trusted application. This only moves bytes between the normal world's
//! buffers and a [`Service`].

#![no_std]
#![no_main]

extern crate alloc;

mod platform;
mod runtime;

use alloc::{boxed::Box, vec, vec::Vec};

use optee_utee_sys::{
    TEE_ERROR_BAD_PARAMETERS, TEE_MemMove, TEE_PARAM_TYPE_MEMREF_INPUT,
    TEE_PARAM_TYPE_MEMREF_OUTPUT, TEE_PARAM_TYPE_VALUE_OUTPUT, TEE_Param, TEE_Result, TEE_SUCCESS,
};
use sealmq_tee::{CALL, MAX_CALL, MORE, Service};

use crate::platform::OpTee;

/// The call, room for a part of the answer, and how much of that is left.
const PARAMETERS: u32 = TEE_PARAM_TYPE_MEMREF_INPUT
    | TEE_PARAM_TYPE_MEMREF_OUTPUT << 4
    | TEE_PARAM_TYPE_VALUE_OUTPUT << 8;

struct Session {
    service: Service<OpTee>,
    /// The last answer, and how much of it has been handed over.
    answer: Vec<u8>,
    given: usize,
}

#[unsafe(no_mangle)]
extern "C" fn TA_CreateEntryPoint() -> TEE_Result {
    TEE_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn TA_DestroyEntryPoint() {}

/// OP-TEE keeps the session's pointer, out of the normal world's reach, and passes it to the next two.
#[unsafe(no_mangle)]
extern "C" fn TA_OpenSessionEntryPoint(
    _: u32,
    _: &mut [TEE_Param; 4],
    context: &mut *mut Session,
) -> TEE_Result {
    let session = Session { service: Service::new(OpTee), answer: Vec::new(), given: 0 };
    *context = Box::into_raw(Box::new(session));
    TEE_SUCCESS
}

#[unsafe(no_mangle)]
extern "C" fn TA_CloseSessionEntryPoint(_: Box<Session>) {}

#[unsafe(no_mangle)]
extern "C" fn TA_InvokeCommandEntryPoint(
    session: &mut Session,
    command: u32,
    types: u32,
    parameters: &mut [TEE_Param; 4],
) -> TEE_Result {
    // Otherwise the normal world could pass two numbers of its own as an address and a length.
    if types != PARAMETERS {
        return TEE_ERROR_BAD_PARAMETERS;
    }
    // SAFETY: the types say that these two are references.
    let (input, output) = unsafe { (parameters[0].memref, parameters[1].memref) };
    match command {
        _ if input.buffer.is_null() || output.buffer.is_null() => return TEE_ERROR_BAD_PARAMETERS,
        CALL if input.size <= MAX_CALL => {
            (session.answer, session.given) = (Vec::new(), 0);
            // The normal world can change its buffer at any moment, so only a copy is ever read.
            let mut call = vec![0_u8; input.size];
            // SAFETY: OP-TEE has mapped that many bytes of the normal world's there.
            unsafe { TEE_MemMove(call.as_mut_ptr().cast(), input.buffer, call.len()) };
            session.answer = session.service.call(&call);
        }
        MORE => {}
        _ => return TEE_ERROR_BAD_PARAMETERS,
    }
    let rest = &session.answer[session.given..];
    let (part, rest) = rest.split_at(rest.len().min(output.size));
    // SAFETY: as above, and the part is no longer than the buffer.
    unsafe { TEE_MemMove(output.buffer, part.as_ptr().cast(), part.len()) };
    (parameters[1].memref.size, parameters[2].value.a) = (part.len(), rest.len() as u32);
    session.given += part.len();
    if rest.is_empty() {
        (session.answer, session.given) = (Vec::new(), 0);
    }
    TEE_SUCCESS
}

mod header {
    /// The name under which the generated code knows the bindings.
    mod optee_utee {
        pub use optee_utee_sys as raw;
    }

    include!(concat!(env!("OUT_DIR"), "/user_ta_header.rs"));
}
